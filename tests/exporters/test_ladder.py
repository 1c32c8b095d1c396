import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from keras import layers

from edgecnn.compress.quantization.activation_swap import fit_relu
from edgecnn.exporters import graph_repair
from edgecnn.exporters.ladder import Attempt, LadderResult
from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE, Run
from edgecnn.runs.photos import find_photos
from edgecnn.runtime import Classifier
from edgecnn.runtime.errors import GateError, InputError
from edgecnn.runtime.interpreter import TfliteModel
from edgecnn.settings import ExportSettings
from edgecnn.tflite.checks import op_names
from edgecnn.tflite.flatbuffer import unpack
from edgecnn.workflows.export import export
from edgecnn.workflows.import_model import import_model
from tests.support import CORNERS, corner_picture, edgecnn, snapshot


def model_files(run):
    return {path: content for path, content in snapshot(run.path).items() if ".tflite" in path.name}


def large_kernels(path):
    model = unpack(path.read_bytes())
    buffers = [
        model.buffers[tensor.buffer].data
        for tensor in model.subgraphs[0].tensors
        if tensor.type == schema.TensorType.INT8
    ]
    return [data.view(np.int8) for data in buffers if data is not None and len(data) >= 1024]


@pytest.fixture(scope="module")
def outside_model(exported, tmp_path_factory):
    """A user's own model: nested, for pixels of 0 to 1, with a channel that ruins plain int8."""
    keras.utils.set_random_seed(0)
    body = keras.Sequential(
        [
            keras.Input((24, 24, 3)),
            layers.Conv2D(16, 3, strides=2, activation="silu", name="planted"),
            layers.Conv2D(16, 3, strides=2, padding="same", activation="relu", name="second"),
        ]
    )
    head = [layers.Flatten(), layers.Dropout(0.1), layers.Dense(4, activation="softmax")]
    model = keras.Sequential([keras.Input((24, 24, 3)), body, *head])
    [training] = find_photos(exported, None, "train")
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")
    model.fit(training.pixels(range(len(training))) / 255, training.targets, epochs=15, verbose=0)

    planted, second = (layer.get_weights() for layer in body.layers)
    planted[1][0], second[0][:, :, 0] = 3000, 0
    for layer, weights in zip(body.layers, (planted, second), strict=True):
        layer.set_weights(weights)
    path = tmp_path_factory.mktemp("outside") / "mine.keras"
    model.save(path)
    return path


@pytest.fixture(scope="module")
def _adopted(outside_model, photos):
    return import_model(
        outside_model, photos, pixel_range=(0, 1), out=outside_model.with_name("run")
    )


@pytest.fixture
def adopted(_adopted, tmp_path):
    return Run(shutil.copytree(_adopted, tmp_path / "runs" / "adopted"))


def test_an_outside_model_is_repaired_and_a_forced_bad_export_changes_nothing(
    outside_model, photos
):
    options = "--data", photos, "--pixel-range", "0,1", "--out", "mine"
    done = edgecnn("export", outside_model, "--int8", *options)
    run = Run(Path("mine"))
    shipped = run.shipped_export()
    plain, refined = shipped.rungs
    assert plain.accuracy < 0.6 < 0.95 < refined.accuracy
    assert (plain.holds, refined.holds, shipped.method) == (False, True, "refine")
    assert max(shipped.layer_errors, key=lambda error: error.plain).layer == "planted"
    assert "It passed at repair stage 2" in done.stdout
    assert "It passed at repair stage 2" in run.report_file.read_text()
    assert op_names((run.path / INT8_FILE).read_bytes()).count("QUANTIZE") == 1
    frame = corner_picture("10", np.random.default_rng(5))
    assert Classifier(run.path / INT8_FILE).predict(frame).label == "10"

    before = model_files(run)
    done = edgecnn("export", "mine", "--int8", "--method", "plain", "--json", code=1)
    verdict = json.loads(done.stdout)["verdict"]
    for model in ("reference", "candidate"):
        assert f"{verdict[model]['accuracy']:.1%}" in done.stderr
    assert "worst layers are 'planted'" in done.stderr
    assert "--model mobilenetv2" in done.stderr
    assert model_files(run) == before
    assert "was rejected" in run.report_file.read_text()


def test_a_forced_import_replaces_a_run_only_once_an_export_passes(run, outside_model, photos):
    before = snapshot(run.path)
    new = import_model(outside_model, photos, pixel_range=(0, 1), out=run.path, force=True)
    assert snapshot(run.path) == before

    # With the gate off there is no repair either, so even this ruined file passes.
    result = export(new, ExportSettings(max_drop=100))
    assert [stage.method for stage in result.rungs] == ["plain"]
    assert result.verdict.drop > 0.3
    assert (result.run, result.recipe) == (run.path, "int8-drop100")
    assert run.record().imported_from == "mine.keras"
    assert "gate off" in run.report_file.read_text()


def test_python_exports_a_model_file_as_the_command_does(outside_model, photos):
    settings = ExportSettings(int8=False)
    result = export(str(outside_model), settings, data=str(photos), pixel_range=(0, 1), out="mine")
    assert (result.run.resolve(), result.written) == (Path("mine").resolve(), (FLOAT_FILE,))
    assert result.verdict.candidate.accuracy > 0.95


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("mine.keras", {"pixel_range": (1, 0)}, "two rising numbers"),
        ("mine.keras", {}, "needs photos"),
        ("a-run", {"size": 64}, "are for a model.keras file"),
    ],
)
def test_options_that_do_not_suit_the_source_are_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        export(source, **options)


def test_onnx_quantizes_the_equalized_graph(adopted):
    """Without equalization, the planted channel would round all the others to zero."""
    _, int8 = export(adopted.path, ExportSettings(onnx=True, method="refine", max_drop=100)).onnx
    assert int8.float_convolutions == 0
    assert int8.verdict.candidate.accuracy > 0.95


def test_when_every_stage_fails_nothing_is_written(adopted, monkeypatch):
    def hopeless(graph, stats, method):
        return {
            name: (-1e5, 1e5) if "second" in name else ends
            for name, ends in real(graph, stats, method).items()
        }

    real = graph_repair.choose_ranges
    monkeypatch.setattr(graph_repair, "choose_ranges", hopeless)
    monkeypatch.setattr(graph_repair, "_ERROR_WORTH_A_SWAP", 0)
    with pytest.raises(GateError, match="worst layers are 'second'") as failure:
        export(adopted.path, ExportSettings(effort=0.01))
    assert [stage.method for stage in failure.value.result.rungs] == [
        "plain",
        "refine",
        "qat",
        "swap",
    ]
    assert not model_files(adopted)


def test_swapping_leaves_a_relu_that_still_works(adopted):
    result = export(adopted.path, ExportSettings(method="swap", effort=0.1))
    assert result.swapped == ("planted",)
    assert "LOGISTIC" not in result.files[-1].op_versions
    assert result.verdict.candidate.accuracy > 0.95


def test_a_gentle_slope_is_not_cut_in_half_by_its_relu():
    x = np.random.default_rng(0).normal(size=(2000, 2)).astype(np.float32) * [0.1, 20]
    wanted = x / (1 + np.exp(-x))
    slope, knee = fit_relu(x, wanted)
    assert (
        (np.maximum(slope * (x - knee), 0) - wanted).std(axis=0) < 0.1 * wanted.std(axis=0)
    ).all()


def test_pruning_gives_a_smaller_file_that_is_gated_against_the_original(run):
    whole = run.shipped_export()
    result = export(run.path, ExportSettings(prune=0.5, float16=True, effort=0.03))
    assert result.macs <= 0.5 * whole.macs
    float_file, half, int8 = result.files
    assert int8.bytes < 0.75 * whole.files[-1].bytes
    assert half.bytes < 0.5 * float_file.bytes
    assert TfliteModel(run.path / half.name).precision == "float16"
    assert result.verdict.reference == whole.verdict.reference
    assert result.verdict.candidate.accuracy > 0.95
    assert float_file.sha256 == whole.files[0].sha256
    assert [e.recipe for e in run.exports()] == ["int8", "prune0.5-float16-int8-effort0.03"]
    assert (run.path / "exports/int8" / FLOAT_FILE).exists()


def test_zeros_and_clusters_survive_fine_tuning_into_the_int8_file(run):
    whole = run.shipped_export().files[-1]
    result = export(run.path, ExportSettings(sparsity=0.75, clusters=16, method="qat", effort=0.03))
    kernels = large_kernels(run.path / INT8_FILE)
    assert np.mean(np.concatenate(kernels) == 0) >= 0.75
    assert all(len(np.unique(kernel)) <= 16 for kernel in kernels)
    assert result.files[-1].compressed_bytes < 0.5 * whole.compressed_bytes
    assert result.verdict.candidate.accuracy > 0.95
    assert "shrink the download, and not the latency" in run.report_file.read_text()


def test_the_pixel_range_is_asked_for_when_the_photos_show_another(photos, tmp_path):
    # It looks for the corner whose brightest pixel is within 0.5 to 1.5.
    image = keras.Input((24, 24, 3))
    peaks = layers.Flatten()(keras.ops.max(layers.MaxPooling2D(12)(image), axis=-1))
    keras.Model(image, -keras.ops.abs(peaks - 1.0)).save(tmp_path / "peaks.keras")
    (tmp_path / "labels.txt").write_text("\n".join(CORNERS), encoding="utf-8")
    with pytest.raises(InputError, match="--pixel-range 0,1"):
        import_model(tmp_path / "peaks.keras", photos, labels=tmp_path / "labels.txt")


@pytest.mark.parametrize(
    ("stack", "message"),
    [
        (lambda: [layers.Lambda(lambda x: x / 2), layers.Flatten(), layers.Dense(4)], "safe mode"),
        (lambda: [layers.Flatten(), layers.Dense(7)], "has 7 classes"),
        (lambda: [layers.Conv2D(4, 3)], "one score for each class"),
    ],
)
def test_outside_models_that_cannot_be_used(stack, message, photos, tmp_path):
    keras.Sequential([keras.Input((24, 24, 3)), *stack()]).save(tmp_path / "model.keras")
    with pytest.raises(InputError, match=message):
        import_model(tmp_path / "model.keras", photos)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(("lucky_divergence", "kept"), [(0.07, "refine"), (0.004, "plain")])
def test_a_lucky_answer_does_not_outweigh_a_far_closer_file(lucky_divergence, kept):
    def attempt(stage, divergence, within_limit):
        verdict = SimpleNamespace(passed=True, within_limit=within_limit, divergence=divergence)
        return Attempt(stage, [], verdict, ends_ladder=False, seconds=0)

    attempts = attempt("plain", lucky_divergence, True), attempt("refine", 0.003, False)
    assert LadderResult(attempts).best.stage == kept
