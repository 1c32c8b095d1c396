import json
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pytest

from edgecnn import child
from edgecnn.compress.child_processes import converter_child
from edgecnn.compress.pruning.width_scaling import scale_width
from edgecnn.compress.quantization.calibration import (
    choose_ranges,
    insert_fake_quant,
    observe_activations,
)
from edgecnn.compress.quantization.lowering import lower_graph
from edgecnn.compress.quantization.observer import TensorStats
from edgecnn.compress.quantization.tensors import computed_tensors
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.folders import read_class_folders
from edgecnn.data.samples import Samples
from edgecnn.exporters.artifact import Artifact
from edgecnn.exporters.converter import Converter
from edgecnn.exporters.keras_import import logits_graph
from edgecnn.graph.from_keras import load_keras
from edgecnn.models.build import build_backbone, with_head, with_softmax
from edgecnn.models.registry import MODELS
from edgecnn.models.weights import load_weights
from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE
from edgecnn.runtime.card import ModelCard, Preprocessing, attach_card
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.interpreter import TfliteModel
from edgecnn.search.latency_proxy import LatencyProxy
from edgecnn.tflite.checks import inspect_file, op_names
from edgecnn.training.multi_stage_head import standardise_stages, with_multi_stage_head
from edgecnn.workflows.export import export
from tests.graph.random_graphs import random_network
from tests.support import outside, save, snapshot, square_card


@pytest.fixture(scope="module")
def converter():
    with converter_child() as child:
        yield Converter(child, ModelCard(("a", "b", "c"), Preprocessing(8, 8)))


def noise_photos(size, brightest=256):
    for number, pixels in enumerate(
        np.random.default_rng(0).integers(5, brightest, (4, size, size, 3), np.uint8)
    ):
        save(Path("noise", "a", f"{number}.png"), pixels)
    dataset, cache = read_class_folders(Path("noise")), PixelCache(Preprocessing(size, size))
    cache.add(dataset.photos)
    return Samples(dataset.photos, dataset.classes, cache)


def plain_int8(converter, graph, photos):
    graph, _ = lower_graph(graph)
    observations = observe_activations(graph, computed_tensors(graph), photos)
    stats = {name: TensorStats.of(x, np.ones_like(x.low)) for name, x in observations.items()}
    ranges = choose_ranges(graph, stats, TensorStats.min_max_range)
    return converter.convert(insert_fake_quant(graph, ranges), "int8", photos.pixels(range(2)))


def relative_logit_error(probabilities, expected):
    """0 for the same logits, and 1 for a model that gives every class the same probability."""
    logits, expected_logits = np.log(probabilities), np.log(expected)
    return np.sqrt((logits - expected_logits).var(axis=1).sum() / expected_logits.var(axis=1).sum())


def run_on_the_oldest_runtime(*artifacts):
    for artifact in artifacts:
        Path(artifact.file.name).write_bytes(artifact.content)
    code = (
        "import sys; from tflite_runtime.interpreter import Interpreter\n"
        "for path in sys.argv[1:]: i = Interpreter(path); i.allocate_tensors(); i.invoke()"
    )
    names = [artifact.file.name for artifact in artifacts]
    subprocess.run([outside("EDGECNN_OLDEST_PYTHON"), "-c", code, *names], check=True)


def model_files(run):
    return {path: content for path, content in snapshot(run.path).items() if ".tflite" in path.name}


def test_the_int8_file_keeps_the_contract(exported, photos):
    content = (exported.path / INT8_FILE).read_bytes()
    model = TfliteModel(exported.path / INT8_FILE)
    [image], [probabilities, unfamiliarity] = model.inputs, model.outputs
    assert (image["dtype"], image["quantization"]) == (np.uint8, (1.0, 0))
    assert image["shape_signature"].tolist() == [1, 24, 24, 3]
    assert probabilities["dtype"] == unfamiliarity["dtype"] == np.float32
    assert (model.precision, model.delegate) == ("int8", "XNNPACK")
    assert op_names(content)[:2] == ["QUANTIZE", "CONV_2D"]
    assert op_names(content).count("QUANTIZE") == 2  # the second is for the unfamiliarity
    assert content == (exported.path / "exports/int8" / INT8_FILE).read_bytes()
    for private in (photos.name, str(photos.parent), str(exported.path.parent), sys.prefix):
        assert private.encode() not in content
    assert exported.shipped_export().method == "plain"


OPTIONS = {
    "simple-cnn": {"activation": "elu"},
    "googlenet": {"activation": "leaky_relu"},
    "se-resnet": {"shake_shake": True},
}
# `efficientnet` has the layers of `efficientnet-b0`.
CONVERTED = {name: spec for name, spec in MODELS.items() if name != "efficientnet"}


@pytest.mark.parametrize("spec", CONVERTED.values(), ids=CONVERTED)
def test_every_model_converts_and_runs_on_the_oldest_runtime(spec, converter, weights_of):
    keras.utils.set_random_seed(0)
    size = max(48, spec.min_size)
    backbone, photos = build_backbone(spec, size, **OPTIONS.get(spec.name, {})), noise_photos(size)
    if spec.checkpoint:
        load_weights(backbone, weights_of(spec.name))
    width = 0.25 if spec.name == "alexnet" else 1  # whole, it takes half a minute
    model = with_softmax(scale_width(with_head(backbone, 3), width))
    graph = logits_graph(model)
    float_file, int8 = converter.convert(graph, "float32"), plain_int8(converter, graph, photos)

    expected = model(photos.pixels(range(4)).astype(np.float32))
    np.testing.assert_allclose(np.array(float_file.run(photos))[:, 0], expected, atol=2e-3)
    int8_probabilities = np.array(int8.run(photos))[:, 0]
    if spec.name == "efficientnet-b0":  # min-max ranges leave little of its signal
        np.testing.assert_allclose(int8_probabilities, expected, atol=0.1)
    else:  # pretrained weights have uneven channels, which nothing here equalizes
        limit = 0.7 if spec.checkpoint else 0.15
        assert relative_logit_error(int8_probabilities, expected) < limit
    if spec.attention or spec.name in ("simple-cnn", "googlenet"):  # the unusual ops
        np.testing.assert_allclose(int8_probabilities, expected, atol=0.1)
    ops = op_names(int8.content)
    assert ("ELU" in ops) == (spec.name == "simple-cnn")
    assert ops[1] in ("PAD", "CONV_2D")  # no op is spent on scaling the input
    assert ops.count("QUANTIZE") == 1
    if spec.attention:
        run_on_the_oldest_runtime(float_file, int8)
        return

    # What a budget search times in its place.
    content = attach_card(LatencyProxy(graph).flatbuffer(square_card(size)), converter.card)
    own, real = Counter(op_names(content)), Counter(ops)
    assert {*(own - real), *(real - own)} <= {"PAD", "RESHAPE"}  # neither takes time in XNNPACK
    assert 0.998 < len(content) / len(int8.content) < 1.02
    proxy = Artifact(replace(int8.file, name="proxy.tflite"), content, int8.card)
    assert proxy.load().model.delegate == int8.load().model.delegate
    run_on_the_oldest_runtime(float_file, int8, proxy)


def test_a_multi_stage_head_runs_in_xnnpack_as_its_latency_proxy_does(converter):
    def network(size):
        graph = with_head(build_backbone(MODELS["tinyconv"], size), 3)
        return with_multi_stage_head(graph)

    graph, photos = network(48), noise_photos(48)
    standardise_stages(graph, photos)
    graph = logits_graph(with_softmax(graph))
    float_file, int8 = converter.convert(graph, "float32"), plain_int8(converter, graph, photos)
    np.testing.assert_allclose(int8.run(photos), float_file.run(photos), atol=0.1)
    real = Counter(op_names(int8.content))
    assert (real["MAX_POOL_2D"], real["QUANTIZE"]) == (3, 1)
    own = Counter(op_names(LatencyProxy(network(32)).flatbuffer(square_card(48))))
    assert {*(own - real), *(real - own)} <= {"PAD", "RESHAPE"}
    run_on_the_oldest_runtime(float_file, int8)


@pytest.mark.parametrize("seed", range(4))
def test_random_networks_convert_without_stray_ops_and_stay_close(seed, converter):
    graph, photos = logits_graph(random_network(seed)), noise_photos(8)
    half, int8 = converter.convert(graph, "float16"), plain_int8(converter, graph, photos)
    assert op_names(int8.content).count("QUANTIZE") == 1
    np.testing.assert_allclose(int8.run(photos), half.run(photos), atol=0.05)
    run_on_the_oldest_runtime(half, int8)


@pytest.mark.slow
def test_gelu_converts_to_onnx(converter):
    stack = [keras.layers.Conv2D(4, 3, activation="gelu"), keras.layers.Flatten()]
    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 64), *stack])
    pixels = noise_photos(8).pixels([0]).astype(np.float32)
    session = onnxruntime.InferenceSession(converter.to_onnx(logits_graph(model)))
    np.testing.assert_allclose(session.run(None, {"image": pixels})[0], model(pixels), atol=1e-4)


def test_dark_photos_and_a_dead_layer_change_neither_the_input_nor_the_delegate(
    exported, converter
):
    graph = logits_graph(load_keras(exported.keras_file))
    graph["layer2.0.conv1"].weights["bias"][:] = -1e3
    graph["layer1.0.conv1"].weights["kernel"][..., :4] = 0
    model = plain_int8(converter, graph, noise_photos(24, brightest=40)).load().model
    convolution = model._interpreter._get_ops_details()[1]
    assert model.inputs[0]["quantization"] == (1.0, 0)
    assert model._interpreter.get_tensor_details()[convolution["inputs"][0]]["quantization"] == (
        1.0,
        -128,
    )
    assert model.delegate == "XNNPACK"


def test_a_float_graph_is_not_passed_off_as_int8(exported):
    with pytest.raises(MachineError, match=r"not raw uint8.*'CONV_2D'.*stayed in float"):
        inspect_file(INT8_FILE, (exported.path / FLOAT_FILE).read_bytes(), "int8")


def test_a_converter_that_aborts_loses_nothing(run, monkeypatch):
    before = snapshot(run.path)
    monkeypatch.setattr(child, "PYTHON", [sys.executable, "-c", "import os; os.abort()"])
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
    with pytest.raises(InputError, match=r"model\.keras is missing, truncated"):
        export(run.path)
