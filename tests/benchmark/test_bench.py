import platform
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from edgecnn.benchmark.limits import Limits, LimitsMissedError, Miss
from edgecnn.benchmark.remarks import timing_warnings
from edgecnn.benchmark.results import make_results
from edgecnn.data.readers.label_files import read_labels_file
from edgecnn.devices.connection import connect
from edgecnn.devices.saved import find_device
from edgecnn.devices.software import SAMPLE_MODEL
from edgecnn.runs.folder import INT8_FILE
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.timing import Latency
from edgecnn.storage import file_sha256
from edgecnn.workflows.bench import bench
from edgecnn.workflows.camera import camera
from edgecnn.workflows.compare import compare
from edgecnn.workflows.predict import predict
from tests.support import edgecnn, edgecnn_json, write_corner_photos, write_noise


@pytest.fixture(scope="module")
def cifar10(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cifar10")
    subprocess.run([sys.executable, shared_data / "unpack-cifar10", folder], check=True)
    return folder


def test_a_run_is_measured_beside_its_baseline(run):
    printed = edgecnn_json("bench", "--threads", 2)
    assert printed["device"]["machine"] == platform.machine()
    assert printed["baseline"]["accuracy"] == run.baseline().scores.accuracy
    float_file, int8_file = printed["results"]
    assert float_file["accuracy"] == printed["baseline"]["accuracy"]
    assert (float_file["precision"], int8_file["precision"]) == ("float32", "int8")
    for result in printed["results"]:
        latency = result["latency_ms"]
        assert 0 < latency["p50"] <= latency["p95"] <= latency["p99"]
        assert result["bytes"] == Path(result["file"]).stat().st_size
        assert result["images"] == len(run.manifest().in_split("test"))
        assert result["accuracy_interval"][0] < result["accuracy"]
        assert (result["threads"], result["delegate"]) == (2, "XNNPACK")
        assert result["speedup"] == float_file["latency_ms"]["p50"] / latency["p50"]
    [stored] = run.benchmarks(file_sha256(run.path / INT8_FILE))
    assert stored.whole_test_split
    assert len(stored.samples_ms) == int8_file["latency_ms"]["samples"]


def test_a_sweep_names_the_best_count_and_the_camera_takes_it(run, photos):
    printed = edgecnn_json("bench", run.path / INT8_FILE, "--threads", "1-2", "--profile")
    best = min(printed["results"], key=lambda result: result["latency_ms"]["p95"])
    assert [r["threads"] for r in printed["results"]] == [1, 2]
    for result in printed["results"]:
        assert (result["best_threads"], result["accuracy"]) == (best["threads"], best["accuracy"])
        assert len(result["process_medians_ms"]) == 3
        assert result["frame_ms"]["samples"] >= 10
        assert result["conditions"]["throttled"] is None
    assert sum("Convolution" in op["kind"] for op in best["ops"]) == 9
    assert (
        f"has its lowest p95 latency with {best['threads']} thread" in run.report_file.read_text()
    )

    [stored, *_] = run.benchmarks(best["sha256"])
    fastest = replace(stored.measurement, threads=3, latency_ms=Latency(1e-9, 1e-9, None, 1))
    run.save_benchmark(replace(stored, measurement=fastest))
    assert camera(run.path, source=str(photos / "2"), frames=1).threads == 3


def test_processes_that_disagree_are_called_unstable(run):
    [result] = bench([run.path / INT8_FILE], limit=1).results
    [stored] = run.benchmarks(result.sha256)
    for medians, unstable in (((1, 1.02, 1.05), False), ((1, 1.3, 1), True)):
        steady_tail = Latency(1, 1.1, None, 99)
        changed = replace(stored.measurement, process_medians_ms=medians, latency_ms=steady_tail)
        lines = timing_warnings(make_results([changed], None, "local", stored.machine))
        assert ["unstable" in line for line in lines] == [True] * unstable


def test_a_missed_limit_is_data_and_a_sentence(run):
    path = str(run.path / INT8_FILE)
    with pytest.raises(LimitsMissedError) as raised:
        bench(path, limit=1, limits=Limits(max_bytes=10))
    reason = f"it has {Path(path).stat().st_size:,} bytes, over --max-size 10"
    assert raised.value.misses == (Miss(path, "local", reason),)
    assert raised.value.result.misses == (f"{path} on local: {reason}",)


def test_the_workflows_take_strings(run, photos):
    model = str(run.path)
    assert bench(model, limit=1, out="bench.html").reports[-1] == Path("bench.html")
    assert compare(model, model, limit=4, out="compare.html").page == Path("compare.html")
    [prediction] = predict(model, str(photos / "2" / "0-0.bmp"), save="drawn").predictions
    assert (prediction.label, prediction.annotated.parent) == ("2", Path("drawn"))
    assert camera(model, source=photos / "2", frames=1, log="log.jsonl").log == Path("log.jsonl")


def test_a_file_that_only_the_device_cannot_load_is_the_devices_fault():
    with connect(find_device("local")) as connection:
        connection.put_bytes("0.tflite", SAMPLE_MODEL.read_bytes()[:200])
        job = {"model": "0.tflite", "threads": 1, "share": 1, "scoring": None, "frames": None}
        with pytest.raises(MachineError, match=r"cannot load my\.tflite: .*Upgrade the device's"):
            connection.run("measure", display_name="my.tflite", **job)


def test_peak_memory_is_the_models_and_not_the_callers(run):
    ballast = b"x" * 400_000_000
    [result] = bench([run.path / INT8_FILE], limit=7).results
    assert 10e6 < result.peak_rss_bytes < len(ballast) / 2
    assert result.images == 7


def test_training_photos_are_never_scored(run, photos, tmp_path):
    test_photos = len(run.manifest().in_split("test"))
    alone = Path(shutil.copy(run.path / INT8_FILE, tmp_path / "-alone.tflite"))
    assert bench([alone], data=photos).results[0].images == test_photos

    grown = write_corner_photos(shutil.copytree(photos, tmp_path / "grown"), per_class=5, seed=1)
    result = bench([run.path / INT8_FILE], data=grown)
    assert result.results[0].images == test_photos + 20
    assert result.baseline.accuracy > 0.9

    fresh = write_corner_photos(tmp_path / "fresh", per_class=5, seed=1)
    assert bench([alone], data=fresh).results[0].images == 20


def test_other_class_names_are_refused(run, tmp_path):
    with pytest.raises(InputError, match="names must match"):
        bench(data=write_noise(tmp_path / "other", dict.fromkeys("abcd", 2)))


def test_mlperf_tinys_resnet_scores_its_known_accuracy(shared_data, cifar10):
    model = shared_data / "models/pretrainedResnet_quant.tflite"
    printed = edgecnn_json("bench", model, "--data", cifar10 / "test", "--pixel-range", "0,255")
    [result] = printed["results"]
    assert (result["accuracy"], result["images"]) == (0.8697, 10_000)
    assert printed["baseline"]["accuracy"] is None


def test_labels_give_the_class_order(shared_data, cifar10, tmp_path):
    names = sorted(path.name for path in (cifar10 / "test").iterdir())
    renamed = [f"{9 - number}{name}" for number, name in enumerate(names)]
    for name, new_name in zip(names, renamed, strict=True):
        (tmp_path / "data" / "test").mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / "test" / new_name).symlink_to(cifar10 / "test" / name)
    (tmp_path / "labels.txt").write_text("\n".join(renamed))
    options = {"data": tmp_path / "data", "pixel_range": (0, 255), "limit": 200}
    model = [shared_data / "models/pretrainedResnet.tflite"]
    assert bench(model, **options).results[0].accuracy < 0.2
    assert bench(model, labels=tmp_path / "labels.txt", **options).results[0].accuracy > 0.8


def test_an_all_uint8_model_predicts(shared_data):
    models = shared_data / "models"
    printed = edgecnn_json(
        "predict", models / "mobilenet_v1_0.25_128_quant.tflite",
        shared_data / "animals10/elefante",
        "--labels", models / "imagenet_labels.txt", "--pixel-range", "-1,1",
    )  # fmt: skip
    labels = [prediction["label"] for prediction in printed["predictions"]]
    assert sum("elephant" in label or "tusker" in label for label in labels) > len(labels) / 2


def test_without_data_anything_is_only_timed(shared_data):
    model = shared_data / "models/deeplabv3_mnv2_dm05_pascal_quant.tflite"
    [result] = edgecnn_json("bench", model)["results"]
    assert (result["accuracy"], result["images"], result["speedup"]) == (None, None, None)
    assert result["latency_ms"]["p50"] > 0


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        ("pretrainedResnet_quant", "animals10", [], "--pixel-range"),
        ("pretrainedResnet_quant", "trashnet", ["--pixel-range", "0,255"], "has 10 classes"),
        ("deeplabv3_mnv2_dm05_pascal_quant", "trashnet", [], "not one score for each class"),
        ("pretrainedResnet_quant", "animals10", ["--pixel-range", "0,1"], "cannot be right"),
        ("person_detect", "trashnet", [], "cannot load"),
    ],
)
def test_what_cannot_be_scored_is_refused(model, data, options, message, shared_data):
    path = shared_data / "models" / f"{model}.tflite"
    done = edgecnn("bench", path, "--data", shared_data / data, *options, code=2)
    assert message in done.stderr.splitlines()[-1]


def test_a_backward_pixel_range_is_refused():
    assert "rising" in edgecnn("bench", "--pixel-range", "255,0", code=2).stderr


@pytest.mark.parametrize(
    "text", ["cat\nbig dog\n", "\ufeffcat \r\nbig dog\r\n\r\n", "0 cat\n1 big dog"]
)
def test_labels_files_as_people_save_them(text, tmp_path):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert read_labels_file(tmp_path / "labels.txt") == ["cat", "big dog"]
