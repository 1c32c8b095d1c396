"""edgecnn's own detector, from boxes to every kind of file. The tests share one run."""

import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.formats import read_boxes
from edgecnn.data.samples import Splits
from edgecnn.devices import connection
from edgecnn.devices.zipapp import build_zipapp
from edgecnn.graph.from_keras import load_keras, read_graph
from edgecnn.models.build import LOGITS
from edgecnn.runs.folder import FLOAT_FILE, HEADER_FILE, INT8_FILE, Run
from edgecnn.runs.searches import Budget
from edgecnn.runtime import Detector
from edgecnn.runtime.boxes import box_iou
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.machine import Machine
from edgecnn.search.latency_proxy import LatencyProxy
from edgecnn.settings import ExportSettings, TrainSettings
from edgecnn.tflite.checks import op_names
from edgecnn.training.callbacks import Callback, using_callback
from edgecnn.training.defaults import choose_model, choose_schedule
from edgecnn.training.detection.defaults import BACKBONES
from edgecnn.training.detection.mirroring import mirror_keeps_classes
from edgecnn.training.initial_model import build_network
from edgecnn.workflows.bench import bench
from edgecnn.workflows.deploy import deploy
from edgecnn.workflows.devices import add_device
from edgecnn.workflows.export import export
from edgecnn.workflows.run import run as run_workflow
from edgecnn.workflows.train import train
from tests.shapes import NAMES, shapes, write_yolo, yolo_line
from tests.support import ROOT, edgecnn_json, in_chromium, outside, save

# Without its last stage, the network trains and converts in half of the time.
SMALL = {"size": 96, "depth": 0.45}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    counts = {"train": 96, "val": 24, "test": 16}
    return write_yolo(tmp_path_factory.mktemp("data") / "it's my shapes", counts)


@pytest.fixture(scope="module")
def detector(data, weights_of, tmp_path_factory):
    """Stopped after an epoch, resumed, and exported in every format."""

    class Stop(Callback):
        def after_epoch(self, epoch):
            raise KeyboardInterrupt

    weights_of("mobilenetv4-small")
    run = Run(tmp_path_factory.mktemp("runs") / "shapes")
    with pytest.raises(KeyboardInterrupt), using_callback(Stop()):
        train(data, TrainSettings(epochs=12, **SMALL), out=run.path)
    train(out=run.path, resume=True)
    export(run.path, ExportSettings(onnx=True, mcu=True, max_drop=3, calibration_photos=32))
    return run


def splits_of(data, settings):
    dataset = read_boxes(data)
    settings = choose_model(settings, dataset)
    cache = PixelCache(settings.preprocessing)
    cache.add(dataset.photos)
    return choose_schedule(settings, 100), Splits.of(dataset, dataset.classes, cache)


def test_it_learns_and_its_file_finds_each_object(detector):
    assert [epoch.number for epoch in detector.history().epochs] == list(range(1, 13))
    as_float, int8 = bench([detector.path]).results
    assert as_float.map50 == pytest.approx(detector.baseline().scores.map50, abs=0.002)
    assert 0.9 < int8.map50 == pytest.approx(as_float.map50, abs=0.03)
    assert (int8.precision, int8.delegate) == ("int8", "XNNPACK")

    model = Detector(detector.path)
    assert model.min_score == detector.record().min_score != 0.25
    assert "licence" not in model.card.provenance
    pixels, boxes = shapes([9, 1])
    objects = model.predict(pixels.repeat(10, 0).repeat(10, 1)).objects
    assert len(objects) == len(boxes)
    for kind, edges in boxes:
        own = np.array([found.box for found in objects if found.label == NAMES[kind]])
        assert box_iou(10 * np.array(edges), own).max() > 0.6


def test_the_report_shows_curves_sizes_and_errors(detector):
    page = in_chromium(detector.report_file)
    assert all(text in page for text in ("Precision against recall", "32 to 96 px", "most errors"))
    assert NAMES[1] not in page
    assert sum(row.objects for row in detector.review().by_size) == 32


def test_the_latency_proxy_has_the_files_ops(detector):
    graph = read_graph(load_keras(detector.keras_file))
    content = (detector.path / INT8_FILE).read_bytes()
    proxy = LatencyProxy(graph).flatbuffer(detector.record().card)
    assert sorted(op_names(proxy)) == sorted(op_names(content))
    assert len(proxy) == pytest.approx(len(content), rel=0.02)


def test_tflite_micro_and_tensorrt_score_it_too(detector, fake_board, monkeypatch):
    assert detector.shipped_export().mcu.verdict.candidate.map50 > 0.9
    header = (detector.path / HEADER_FILE).read_text()
    assert f"MIN_SCORE {detector.record().min_score:.6f}f" in header

    stand_in = shlex.join([sys.executable, str(ROOT / "tests/exporters/fake_trtexec.py")])
    fake_board("jetson", {"trtexec": f'exec {stand_in} "$@"'})
    monkeypatch.setattr(connection, "Machine", lambda **f: replace(Machine(**f), board="jetson"))
    results = bench([detector.path], device="jetson", limit=4).results
    assert [result.map50 > 0.8 for result in results if result.processor == "GPU"] == [True, True]


@pytest.mark.parametrize("name", [INT8_FILE, FLOAT_FILE])
def test_mediapipe_gives_the_same_boxes(name, detector):
    ours = Detector(detector.path / name)
    frames = [shapes([9, n])[0][:64].copy() for n in range(4)]  # in the shape of its input
    np.save("frames.npy", frames)
    code = """
import json, sys, numpy, mediapipe as mp
options = mp.tasks.vision.ObjectDetectorOptions(
    mp.tasks.BaseOptions(sys.argv[1]), score_threshold=float(sys.argv[2])
)
with mp.tasks.vision.ObjectDetector.create_from_options(options) as detector:
    for frame in numpy.load("frames.npy"):
        found = detector.detect(mp.Image(mp.ImageFormat.SRGB, frame)).detections
        print(json.dumps([[vars(each.categories[0]), vars(each.bounding_box)] for each in found]))
"""
    # In a network namespace of its own, since the package reports on its use.
    offline = "unshare", "--map-root-user", "--net", outside("EDGECNN_MEDIAPIPE_PYTHON")
    command = [*offline, "-c", code, detector.path / name, str(ours.min_score)]
    for frame, line in zip(frames, subprocess.check_output(command).splitlines(), strict=True):
        objects = ours.predict(frame).objects
        assert len(json.loads(line)) == len(objects) > 0
        for category, box in json.loads(line):
            start = np.array([box["origin_x"], box["origin_y"]])
            edges = np.append(start, np.add(start, (box["width"], box["height"]))).clip(
                0, (96, 64) * 2
            )
            same = min(objects, key=lambda found: np.abs(edges - found.box).max())
            assert edges == pytest.approx(same.box, abs=2)  # it rounds down to whole pixels
            assert category["category_name"] == same.label
            assert category["score"] == pytest.approx(same.score, abs=0.02)


def test_it_runs_on_the_oldest_runtime_and_on_arm(detector, emulated_pi):
    photo = save(Path("photo.png"), shapes([9, 1])[0])
    Path("edgecnn.pyz").write_bytes(build_zipapp())
    code = (
        "import sys; sys.path.insert(0, 'edgecnn.pyz'); from edgecnn.runtime import Detector;"
        "print(*Detector(sys.argv[1]).predict(sys.argv[2]).objects[0].box)"
    )
    command = [outside("EDGECNN_OLDEST_PYTHON"), "-I", "-c", code, detector.path / INT8_FILE, photo]
    box = np.array(subprocess.check_output(command, text=True).split(), float)
    here = np.array([found.box for found in Detector(detector.path).predict(photo).objects])
    assert box_iou(box, here).max() > 0.8
    add_device("pi", "emulated-pi", ssh_config=emulated_pi / "ssh/config")
    assert deploy(detector.path, "pi").self_test.difference < 0.05


def test_pruning_qat_and_a_chosen_recall_apply(detector):
    run = shutil.copytree(detector.path, "copy")
    settings = ExportSettings(
        prune=0.3, method="qat", effort=0.01, max_drop=10, target_recall={NAMES[0]: 0.999}
    )
    result = export(run, settings)
    assert result.macs < 0.71 * result.original_macs
    assert result.test_scores.map50 > 0.85
    assert result.test_scores.classes[0].recall == 1

    # Only the chosen class's logits are raised, and in the file itself.
    before, after = (Detector(Path(folder, FLOAT_FILE)) for folder in (detector.path, run))
    lifted, untouched = after.card.logit_offsets
    assert lifted > untouched == 0
    scores = [model.model.run(np.zeros((64, 96, 3), np.uint8))[1] for model in (before, after)]
    odds = [each / (1 - each) for each in scores]
    assert np.log(odds[1] / odds[0]).mean(axis=0) == pytest.approx([lifted, 0], abs=0.01)


def test_a_run_can_start_another_and_teach_it(detector, data):
    settings = TrainSettings(
        weights=detector.path, teacher=detector.path, freeze=True, size=64, epochs=2
    )
    result = train(data, settings, out=Path("student"))
    assert result.baseline.map50 > 0.8
    old, new = (read_graph(load_keras(r.keras_file)) for r in (detector, Run(result.run)))
    for name, is_same in (("blocks.0.0.conv", True), (LOGITS, False)):
        assert np.array_equal(old[name].weights["kernel"], new[name].weights["kernel"]) == is_same


def test_a_search_finds_a_detector_within_its_budget(data, weights_of):
    result = run_workflow(
        data,
        TrainSettings(model="mobilenetv4-small", size=64, epochs=10),
        ExportSettings(max_drop=10, method="plain", calibration_photos=16),
        budget=Budget(max_bytes=400_000, minutes=4),
    )
    assert result.export.files[-1].bytes < 400_000
    assert result.assessment.accuracy > 0.7
    assert "The search" in result.export.report.read_text(encoding="utf-8")


def test_a_sweep_ranks_detectors_by_their_map(data, weights_of):
    Path("r.toml").write_text(
        "size = 64\ndepth = 0.3\nepochs = 3\n[sweep]\nspace.learning_rate = [1e-7, 0.01]"
    )
    assert edgecnn_json("sweep", data, "--recipe", "r.toml")["winner"]["picks"] == {
        "learning_rate": "0.01"
    }


def test_empty_crowded_tiny_and_lone_boxes_all_train(weights_of):
    data = write_yolo(Path("odd"), {"train": 12, "val": 4, "test": 4})
    (data / "data.yaml").write_text((data / "data.yaml").read_text().replace("]", ", lone]"))
    tiny = [(0, (x, y, x + 2, y + 2)) for x in range(0, 80, 4) for y in range(0, 60, 4)]
    for name, boxes in {"0": [], "1": tiny, "2": [(2, (5, 5, 6, 60))]}.items():
        (data / f"labels/train/{name}.txt").write_text("".join(map(yolo_line, boxes)))
    (data / "labels/val/0.txt").write_text("")
    result = train(data, TrainSettings(size=64, depth=0.3, epochs=25))
    losses = [epoch.metrics["val_loss"] for epoch in result.history.epochs]
    assert 0 < losses[-1] < losses[0]
    assert [row.ap50 is None for row in result.baseline.classes] == [False, False, True]


@pytest.mark.slow
@pytest.mark.parametrize("model", BACKBONES)
def test_every_pretrained_backbone_gives_a_grid_in_the_photos_shape(model, data):
    settings, splits = splits_of(data, TrainSettings(model=model, size=128, pretrained=False))
    graph = build_network(settings, splits.train)
    assert (graph.input_shape, graph.output_node.spatial) == ((96, 128, 3), (12, 16))
    assert len(graph.of_kind("UpSampling2D")) == 2


@pytest.mark.parametrize(("name", "sides"), [("bccd", (256, 192)), ("aquarium", (320, 416))])
def test_the_default_input_follows_the_photos_and_their_objects(name, sides, shared_data):
    chosen = choose_model(TrainSettings(), read_boxes(shared_data / name)).preprocessing
    assert (chosen.width, chosen.height) == sides


def test_arrows_are_not_mirrored(data, weights_of):
    settings, splits = splits_of(data, TrainSettings(size=96))
    assert mirror_keeps_classes(settings, splits.train, splits.val)

    arrows = write_yolo(Path("arrows"), {"train": 20, "val": 20, "test": 2})
    for place, number in np.ndindex(2, 20):
        pixels, boxes = shapes([place, number])
        pixels //= 8
        for kind, (left, top, right, bottom) in boxes:
            ys, xs = np.ogrid[-1 : 1 : (bottom - top) * 1j, 0 : 1 : (right - left) * 1j]
            pixels[top:bottom, left:right][abs(ys) < abs(kind - xs)] = 255
        save(arrows / "images" / ("train", "val")[place] / f"{number}.png", pixels)
    settings, splits = splits_of(arrows, TrainSettings(size=96))
    assert not mirror_keeps_classes(settings, splits.train, splits.val)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "resnet8"}, "only a classifier"),
        ({"size": 100}, "multiple of 32"),
        ({"resize": "crop"}, "would hide objects"),
        ({"epochs": 0}, "1 or more"),
        ({"per_class": 3}, "per_class is for classifiers"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_training(data, settings, message):
    with pytest.raises(InputError, match=message):
        train(data, TrainSettings(**settings))
    assert not Path("runs").exists()
