import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from edgecnn.compress import converter
from edgecnn.compress.candidates import inference_graph, make_candidate
from edgecnn.compress.converter import Converter, Request
from edgecnn.compress.flatbuffer import finish_classifier
from edgecnn.compress.inspection import inspect_file, op_names
from edgecnn.data.samples import Samples
from edgecnn.models.build import build_backbone, with_head, with_softmax
from edgecnn.models.registry import MODELS
from edgecnn.models.weights import load_weights
from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE
from edgecnn.runtime.card import ModelCard, Preprocessing
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.interpreter import ImageModel, TfliteModel
from edgecnn.settings import ExportSettings
from edgecnn.workflows.export import export
from tests.models.record_timm_features import pattern
from tests.support import edgecnn, outside, snapshot


@pytest.fixture(scope="module")
def child():
    with Converter() as started:
        yield started


def model_files(run):
    return {path: content for path, content in snapshot(run.path).items() if ".tflite" in path.name}


def test_the_int8_file_keeps_the_contract(exported, photos):
    content = (exported.path / INT8_FILE).read_bytes()
    model = TfliteModel(exported.path / INT8_FILE)
    [image], [probabilities] = model.inputs, model.outputs
    assert (image["dtype"], image["quantization"]) == (np.uint8, (1.0, 0))
    assert image["shape_signature"].tolist() == [1, 24, 24, 3]
    assert probabilities["dtype"] == np.float32
    assert (model.precision, model.delegate) == ("int8", "XNNPACK")
    assert op_names(content)[:2] == ["QUANTIZE", "CONV_2D"]
    assert op_names(content).count("QUANTIZE") == 1
    assert content == (exported.path / "exports/int8" / INT8_FILE).read_bytes()
    for private in (photos.name, str(photos.parent), str(exported.path.parent), sys.prefix):
        assert private.encode() not in content
    assert socket.gethostname() not in json.dumps(model.card.provenance).split('"')


@pytest.mark.parametrize("spec", MODELS.values(), ids=MODELS)
def test_every_model_converts_and_runs_on_the_oldest_runtime(spec, child, weights_of, tmp_path):
    keras.utils.set_random_seed(0)
    backbone = build_backbone(spec, 48)
    if spec.checkpoint:
        load_weights(backbone, weights_of(spec.name))
    model = with_softmax(with_head(backbone, 3))
    pictures = pattern().astype(np.uint8).reshape(2, 48, 2, 48, 3).swapaxes(1, 2)
    pictures = pictures.reshape(4, 48, 48, 3)
    graph, card = inference_graph(model), ModelCard(("a", "b", "c"), Preprocessing(48, 48))
    outputs = {}
    for calibration in (None, pictures):
        candidate = make_candidate(child, graph, card, calibration)
        (tmp_path / candidate.file.name).write_bytes(candidate.content)
        loaded = TfliteModel(candidate.file.name)
        assert loaded.precision == candidate.file.precision
        outputs[candidate.file.name] = [ImageModel(loaded, (0, 255)).run(p)[0] for p in pictures]
    expected = model.predict_on_batch(pictures.astype(np.float32))
    np.testing.assert_allclose(outputs[FLOAT_FILE], expected, atol=1e-3)
    assert np.sum(outputs[INT8_FILE], axis=1) == pytest.approx(4 * [1], abs=1e-5)

    code = (
        "import sys; from tflite_runtime.interpreter import Interpreter\n"
        "for path in sys.argv[1:]: i = Interpreter(path); i.allocate_tensors(); i.invoke()"
    )
    subprocess.run([outside("EDGECNN_OLDEST_PYTHON"), "-c", code, *outputs], check=True)


def test_dark_calibration_photos_do_not_change_how_pixels_are_read(exported, child, tmp_path):
    graph = inference_graph(keras.saving.load_model(exported.keras_file))
    dark = np.random.default_rng(0).integers(5, 40, (8, 24, 24, 3), np.uint8)
    card = ModelCard(tuple("abcd"), Preprocessing(24, 24))
    (tmp_path / "dark.tflite").write_bytes(make_candidate(child, graph, card, dark).content)
    tensors = TfliteModel("dark.tflite")._interpreter
    convolution = tensors._get_ops_details()[1]
    assert tensors.get_input_details()[0]["quantization"] == (1.0, 0)
    assert tensors.get_tensor_details()[convolution["inputs"][0]]["quantization"] == (1.0, -128)


def test_a_float_graph_is_not_passed_off_as_int8(exported, child):
    graph = inference_graph(keras.saving.load_model(exported.keras_file))
    with pytest.raises(MachineError, match=r"not raw uint8.*'CONV_2D'.*stayed in float"):
        inspect_file(INT8_FILE, finish_classifier(child.convert(Request(graph))), "int8")


def ruin_for_int8(run):
    """Add a huge constant to one logit's input and take it off again: float is unchanged."""
    model = keras.saving.load_model(run.keras_file)
    norm, head = model.get_layer("layer3.0.bn2"), model.get_layer("logits")
    norm.beta.assign(np.where(np.arange(64) == 0, 5000, norm.beta.numpy()))
    head.kernel.assign(np.where(np.arange(64)[:, None] == 0, 0, head.kernel.numpy()))
    model.save(run.keras_file)


def test_lost_accuracy_exits_1_and_leaves_the_good_file(run):
    before = model_files(run)
    ruin_for_int8(run)
    done = edgecnn("export", "--int8", "--json", code=1)
    verdict = json.loads(done.stdout)["verdict"]
    for side in ("reference", "candidate"):
        assert f"{verdict[side]['accuracy']:.1%}" in done.stderr
    assert verdict["drop"] > 0.3
    assert model_files(run) == before
    assert "was rejected" in run.report_file.read_text()

    assert export(run.path, ExportSettings(max_drop=100)).passed
    assert model_files(run) != before
    assert "gate off" in run.report_file.read_text()


def test_a_converter_that_aborts_loses_nothing(run, monkeypatch):
    before = snapshot(run.path)
    monkeypatch.setattr(converter, "COMMAND", [sys.executable, "-c", "import os; os.abort()"])
    with pytest.raises(MachineError, match="converter was stopped by SIGABRT"):
        export(run.path)
    assert snapshot(run.path) == before


def test_moved_photos_are_found_again_and_only_training_photos_calibrate(run, photos, monkeypatch):
    record = json.loads(run.record_file.read_text())
    run.record_file.write_text(json.dumps(record | {"data": str(photos.parent / "gone")}))
    with pytest.raises(InputError, match="--data"):
        export(run.path)

    moved = shutil.copytree(photos, Path("elsewhere"))
    for path in moved.rglob("*.bmp"):
        path.rename(path.with_name(f"renamed {path.name}"))
    sampled, balanced_sample = [], Samples.balanced_sample
    monkeypatch.setattr(
        Samples, "balanced_sample", lambda *a: sampled.append(balanced_sample(*a)) or sampled[-1]
    )
    before = model_files(run)
    export(run.path, data=moved)
    assert model_files(run) == before
    assert {photo.split for sample in sampled for photo in sample.photos} == {"train"}

    shutil.rmtree(moved / "2")
    with pytest.raises(InputError, match=r"lacks \d+ of the run's"):
        export(run.path, data=moved)


def test_a_truncated_keras_model_is_named(run):
    run.keras_file.write_bytes(run.keras_file.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"model\.keras is missing, truncated or damaged"):
        export(run.path)
