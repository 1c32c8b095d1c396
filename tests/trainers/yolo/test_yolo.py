"""The real Ultralytics, converter and quantizer. The tests share one detector."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgecnn.caching.entries import cache_folder
from edgecnn.data.photos import SPLITS
from edgecnn.devices.zipapp import build_zipapp
from edgecnn.leakage.seen_photos import SeenFilters
from edgecnn.models.yolo import YOLO_MODELS
from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.photos import find_photos
from edgecnn.runtime import Classifier, Detector
from edgecnn.runtime.boxes import box_iou
from edgecnn.runtime.card import attach_card
from edgecnn.runtime.errors import GateError, InputError
from edgecnn.runtime.preprocessing import preprocess
from edgecnn.settings import PLACEHOLDERS, ExportSettings, TrainSettings
from edgecnn.storage import to_json
from edgecnn.tflite.flatbuffer import op_kinds, pack, unpack
from edgecnn.trainers.yolo.defaults import choose_yolo
from edgecnn.trainers.yolo.launch import YoloJob, ultralytics_child, ultralytics_environment
from edgecnn.workflows.bench import bench
from edgecnn.workflows.camera import camera
from edgecnn.workflows.compare import compare
from edgecnn.workflows.deploy import deploy
from edgecnn.workflows.devices import add_device
from edgecnn.workflows.export import export
from edgecnn.workflows.train import train
from tests.shapes import NAMES, shapes, write_yolo
from tests.support import (
    EDGECNN,
    browser,
    camera_page,
    corner_picture,
    edgecnn,
    edgecnn_json,
    eventually,
    in_chromium,
    outside,
    save,
    snapshot,
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    counts = {"train": 160, "val": 16, "test": 16}
    return write_yolo(tmp_path_factory.mktemp("data") / "it's my shapes", counts)


@pytest.fixture(scope="module")
def detector(data, offline, tmp_path_factory):
    """From scratch, killed after an epoch, resumed and exported. It must behave as a guest."""
    (env, calls), run = offline, Run(tmp_path_factory.mktemp("runs") / "it's yolov5")
    settings = Path(env["XDG_CONFIG_HOME"], "Ultralytics", "settings.json")
    settings.parent.mkdir(parents=True)
    settings.write_text('{"sync": true}')
    recipe = run.path.with_name("recipe.toml")
    recipe.write_text("learning_rate = 0.005\naugment = { zoom_in = 0, zoom_out = 0 }")
    before = snapshot(data), snapshot(Path(env["HOME"]))
    options = [
        "--model",
        "yolov8n",
        "--no-pretrained",
        "--size",
        "64",
        "--epochs",
        "10",
        "--recipe",
        recipe,
    ]
    with subprocess.Popen([*EDGECNN, "train", data, *options, "--out", run.path], env=env) as first:
        eventually(lambda: run.checkpoint_file.exists() or first.poll() is not None)
        first.send_signal(signal.SIGKILL)
    assert "Epoch 1/" not in edgecnn("train", "--resume", "--out", run.path, env=env).stdout
    edgecnn("export", run.path, "--int8", env=env)
    assert (snapshot(data), snapshot(Path(env["HOME"]))) == before
    assert not calls.exists()
    return run


@pytest.fixture(scope="module")
def frozen(detector, extra, tmp_path_factory):
    """That detector's weights after an epoch with --freeze."""
    folder, (training, val, _) = (
        tmp_path_factory.mktemp("frozen"),
        find_photos(detector, None, *SPLITS),
    )
    settings = TrainSettings(weights=detector.torch_file, freeze=True, size=64, epochs=1)
    job = YoloJob(
        YOLO_MODELS["yolov8n"],
        choose_yolo(YOLO_MODELS["yolov8n"], settings).resolve(PLACEHOLDERS),
        replace(training, photos=training.photos[:64]),
        val,
        detector.torch_file,
        folder / "checkpoint.npz",
    )
    with ultralytics_child() as child:
        with pytest.raises(InputError, match=r"not a checkpoint of yolov8s\. Give --model yolov8n"):
            child.ask("prepare", replace(job, spec=YOLO_MODELS["yolov8s"]), False)
        child.ask("prepare", job, False)
        trained = child.ask("train")
    assert trained.history.kept.phase == "head"
    (folder / "frozen.pt").write_bytes(trained.weights)
    return folder / "frozen.pt"


@pytest.fixture(scope="module")
def facts(detector, frozen, data, offline):
    """What Ultralytics itself says. It also leaves a stand-in for the downloaded yolov8n-cls."""
    folder, stand_in = frozen.parent, cache_folder() / "ultralytics" / "yolov8n-cls.pt"
    stand_in.parent.mkdir()
    copy = shutil.copytree(data, folder / "data") / "data.yaml"
    copy.write_text(copy.read_text().replace("[no,", "['no',"))
    (folder / "Ultralytics").mkdir()
    for font in ("Arial.ttf", "Arial.Unicode.ttf"):  # or it would download them
        (folder / "Ultralytics" / font).touch()
    first = shutil.copy(detector.torch_file, folder / "first.pt")
    command = [sys.executable, Path(__file__).with_name("in_ultralytics.py"), first, frozen, copy]
    subprocess.run(
        [*command, stand_in],
        cwd=folder,
        env=offline[0] | ultralytics_environment(folder),
        check=True,
    )
    return json.loads((folder / "facts.json").read_text())


@pytest.mark.slow
def test_it_learns_and_bench_gives_both_maps(detector):
    assert [epoch.number for epoch in detector.history().epochs] == list(range(1, 11))
    found = to_json(bench([detector.path]))
    as_float, int8 = found["results"]
    assert found["baseline"]["map50"] == pytest.approx(as_float["map50"], abs=0.002)
    assert 0.8 < int8["map50"] == pytest.approx(as_float["map50"], abs=0.03)
    assert 0.3 < int8["map50_95"] < int8["map50"]
    assert (int8["precision"], int8["delegate"], int8["images"]) == ("int8", "XNNPACK", 16)
    page = in_chromium(detector.report_file)
    assert all(text in page for text in ("int8 mAP50", "the most errors", "AGPL-3.0"))
    assert NAMES[1] not in page


@pytest.mark.slow
def test_ultralytics_agrees(detector, facts):
    assert facts["names"] == NAMES
    assert facts["map50"] == pytest.approx(detector.baseline().scores.map50, abs=0.03)
    assert facts["first_changed_layer"] == 12  # the first with weights after the backbone
    assert all(pixels < 0.1 and score < 0.01 for pixels, score in facts["errors"].values())
    assert not facts["unknown"]


def test_the_file_keeps_the_contract_with_boxes_and_scores_apart(detector, tmp_path):
    content, model = (detector.path / INT8_FILE).read_bytes(), Detector(detector.path / INT8_FILE)
    [image] = model.model.model.inputs
    assert (image["dtype"], image["shape"].tolist()) == (np.uint8, [1, 64, 64, 3])
    assert [own["name"] for own in model.model.model.outputs] == ["boxes", "scores"]
    assert model.card.provenance["licence"] == "AGPL-3.0"
    seen = {entry.sha256 for entry in detector.manifest().seen}
    assert SeenFilters.read(model.card, "").photos.matches(seen) == seen
    assert os.fsencode(detector.path.parent) not in content + detector.torch_file.read_bytes()
    photo = shapes([9, 0])[0]
    scores = model.model.run(preprocess(photo, model.card.preprocessing))[1]
    assert 0 <= scores.min() < scores.max() <= 1
    assert len(np.unique(scores)) > 30

    graph = unpack(content)
    [ends] = graph.subgraphs
    ops = zip(ends.operators, op_kinds(graph), strict=True)
    steps = {ends.tensors[op.inputs[0]].quantization.scale[0] for op, k in ops if k == "DEQUANTIZE"}
    assert len(steps) >= 4
    ends.outputs = ends.outputs[::-1]
    graph.signatureDefs[0].outputs.reverse()
    (tmp_path / "swapped.tflite").write_bytes(attach_card(pack(graph), model.card))
    assert Detector("swapped.tflite").predict(photo) == model.predict(photo)
    with pytest.raises(InputError, match="is for detection"):
        Classifier("swapped.tflite")


@pytest.mark.slow
def test_predict_gives_boxes_in_the_upright_photo_and_saves_pictures(detector):
    pixels, boxes = shapes([9, 1])
    large, exif = Image.fromarray(pixels).resize((960, 720)), Image.Exif()
    exif[0x0112] = 6
    Path("in").mkdir()
    large.transpose(Image.Transpose.ROTATE_90).save("in/turned.jpg", exif=exif)
    [found] = edgecnn_json("predict", detector.path, "in", "--save", "out")["predictions"]
    for kind, edges in boxes:
        own = np.array([o["box"] for o in found["objects"] if o["label"] == NAMES[kind]])
        assert box_iou(10 * np.array(edges), own).max() > 0.5
    drawn = np.asarray(Image.open(found["annotated"]), int)
    assert 1 < np.abs(drawn - large).mean() < 25
    assert edgecnn("predict", detector.path, "in", "--min-score", "1").stdout.startswith("nothing")
    assert (
        "never writes" in edgecnn("predict", detector.path, "in", "--save", "in/x", code=2).stderr
    )


def test_it_runs_on_the_oldest_runtime_and_passes_its_self_test_on_arm(detector, emulated_pi):
    photo = save(Path("photo.png"), shapes([9, 1])[0])
    Path("edgecnn.pyz").write_bytes(build_zipapp())
    code = (
        "import sys; sys.path.insert(0, 'edgecnn.pyz'); from edgecnn.runtime import Detector;"
        "print(*Detector(sys.argv[1]).predict(sys.argv[2]).objects[0].box)"
    )
    command = [outside("EDGECNN_OLDEST_PYTHON"), "-I", "-c", code, detector.path / INT8_FILE, photo]
    box = np.array(subprocess.check_output(command, text=True).split(), float)
    here = np.array([own.box for own in Detector(detector.path / INT8_FILE).predict(photo).objects])
    assert box_iou(box, here).max() > 0.8
    add_device("pi", "emulated-pi", ssh_config=emulated_pi / "ssh/config")
    assert deploy(detector.path, "pi").self_test.difference < 0.05


@pytest.mark.slow
def test_compare_fails_a_detector_that_mixes_up_its_classes(detector, data):
    path = detector.path / INT8_FILE
    card = replace(Detector(path).card, labels=tuple(NAMES[::-1]))
    Path("bad.tflite").write_bytes(attach_card(pack(unpack(path.read_bytes())), card))
    with pytest.raises(GateError, match="mAP50 fell from") as caught:
        compare(detector.path, Path("bad.tflite"), data=data)
    assert len(caught.value.result.newly_wrong) > 20
    assert "missed" in caught.value.result.page.read_text()


@pytest.mark.slow
def test_the_camera_page_draws_each_box_where_it_is(detector):
    pixels = shapes([9, 1])[0]
    for number in range(150):
        save(Path("frames", f"{number}.png"), pixels[:, :48])  # upright, on a page that is wide
    expected = Detector(detector.path / INT8_FILE).predict(pixels[:, :48].copy()).objects
    with camera_page(detector.path, "--source", "frames") as (url, _), browser() as page:
        page.get(url)
        eventually(lambda: page.execute_script("return boxes.children.length") == len(expected) > 0)
        view, box, text = page.execute_script(
            "return [...[video, boxes.lastChild].map(e => e.getBoundingClientRect()),"
            " boxes.lastChild.textContent]"
        )
    scale = view["height"] / 72
    left = view["left"] + (view["width"] - 48 * scale) / 2
    drawn = (
        box["left"] - left,
        box["top"] - view["top"],
        box["right"] - left,
        box["bottom"] - view["top"],
    )
    assert np.divide(drawn, scale) == pytest.approx(expected[0].box, abs=0.5)
    assert text.startswith(expected[0].label)


def test_with_a_detector_the_camera_classifies_each_crop(detector, exported):
    frame = shapes([9, 1])[0]
    save(Path("frames/0.png"), frame)
    camera(exported.path, detector=detector.path, source="frames", log=Path("log"))
    objects, classifier = (
        json.loads(Path("log").read_text())["objects"],
        Classifier(exported.path / INT8_FILE),
    )
    boxes = [own.box for own in Detector(detector.path / INT8_FILE).predict(frame).objects]
    assert [tuple(own["box"]) for own in objects] == boxes != []
    for own, (left, top, right, bottom) in zip(objects, boxes, strict=True):
        crop = frame[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))]
        answer = classifier.predict(crop.copy())
        assert (own["label"], own["score"]) == (answer.label, pytest.approx(answer.score))
    with pytest.raises(InputError, match="MODEL is the classifier"):
        camera(detector.path, detector=exported.path, source="frames")
    with pytest.raises(InputError, match="one kind at a time"):
        bench([detector.path, exported.path])


@pytest.mark.parametrize(
    ("settings", "option"),
    [({"prune": 0.5}, "--prune"), ({"onnx": True}, "--onnx"), ({"method": "qat"}, "--method qat")],
)
def test_what_needs_a_keras_model_is_refused_by_name(detector, settings, option):
    with pytest.raises(InputError, match=f"^{option} needs a Keras model"):
        export(detector.path, ExportSettings(**settings))


def test_a_classifier_transfers_on_edgecnns_split_and_sees_the_corners(facts, photos, exported):
    result = train(
        photos, TrainSettings(model="yolov8n-cls", size=64, epochs=10, learning_rate=4e-3)
    )
    run = Run(result.run)
    assert [epoch.phase for epoch in result.history.epochs] == 2 * ["head"] + 8 * ["fine-tune"]
    assert run.manifest().photos == exported.manifest().photos
    assert export(run.path).verdict.candidate.accuracy > 0.9
    model = Classifier(run.path / INT8_FILE)
    assert model.card.provenance["weights"] == "yolov8n-cls.pt"
    assert model.model.model.inputs[0]["dtype"] == np.uint8
    wide = Image.fromarray(corner_picture("2", np.random.default_rng(5))).resize((90, 30))
    assert model.predict(wide).label == "2"  # a centre crop would lose the mark
