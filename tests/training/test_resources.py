import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import keras
import pynvml
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from edgecnn.reports.curves import resource_curves
from edgecnn.runs.folder import Run
from edgecnn.runs.records import Epoch, History
from edgecnn.settings import PLACEHOLDERS, TrainSettings
from edgecnn.training.hardware import find_hardware
from edgecnn.training.optimizers import epoch_schedule
from edgecnn.training.resources import monitor_usage
from edgecnn.workflows.train import train
from tests.support import outside


def test_a_run_without_a_gpu_has_no_gpu_figures(exported):
    for epoch in exported.history().epochs:
        assert 0 < epoch.usage.cpu_percent <= 100
        assert epoch.usage.ram_bytes > 1e8
        assert (epoch.usage.gpu_percent, epoch.usage.gpu_watts) == (None, None)
    page = exported.report_file.read_text()
    assert "Mean load in each epoch" in page
    assert "Mean power" not in page


def test_only_this_runs_gpus_count_and_what_they_lack_is_absent(monkeypatch):
    def unsupported(_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    driver = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": lambda gpu: f"GPU-{gpu}abc",
        "nvmlDeviceGetUtilizationRates": lambda gpu: SimpleNamespace(gpu=(99, 20, 40)[gpu]),
        "nvmlDeviceGetMemoryInfo": unsupported,
        "nvmlDeviceGetPowerUsage": lambda gpu: 50_000,
    }
    for name, function in driver.items():
        monkeypatch.setattr(pynvml, name, function)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1, GPU-2a")
    with monitor_usage(gpus=2) as usage:
        time.sleep(0.6)
        used = usage()
    assert (used.gpu_percent, used.gpu_memory_percent, used.gpu_watts) == (30, None, 100)
    history = History((Epoch(1, "scratch", {}, 1, used),), 1)
    assert list(resource_curves(history)) == ["load", "memory", "power"]


@pytest.mark.parametrize(
    ("visible", "order", "name"),
    [
        ("1", "PCI_BUS_ID", "A100 (GPU)"),
        ("GPU-1a", "FASTEST_FIRST", "A100 (GPU)"),
        ("1", "FASTEST_FIRST", "an NVIDIA card (GPU)"),
    ],
)
def test_a_gpu_is_named_only_if_it_is_the_one_in_use(visible, order, name, monkeypatch):
    driver = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": lambda gpu: f"GPU-{gpu}abc",
        "nvmlDeviceGetName": lambda gpu: ("T4", "A100")[gpu],
    }
    for function_name, function in driver.items():
        monkeypatch.setattr(pynvml, function_name, function)
    monkeypatch.setattr(keras.distribution, "list_devices", lambda: ["gpu:0"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", order)
    assert find_hardware().name == name


@pytest.mark.slow
def test_tensorboard_gets_every_epoch_and_a_trace_and_the_schedule_is_applied(photos):
    settings = TrainSettings(model="lenet5", epochs=8, schedule="step", tensorboard=True)
    run = Run(train(photos, settings).run)
    events = EventAccumulator(str(run.tensorboard_folder)).Reload()
    logged = [float(make_ndarray(e.tensor_proto)) for e in events.Tensors("epoch/val_loss")]
    assert logged == pytest.approx([e.metrics["val_loss"] for e in run.history().epochs])
    assert "resources/gpu_percent" not in events.Tags()["tensors"]
    [trace] = run.tensorboard_folder.glob("plugins/profile/*/*.xplane.pb")
    assert b"Conv2D" in trace.read_bytes()
    rates = [epoch.learning_rate for epoch in run.history().epochs]
    assert rates == pytest.approx([5e-3] * 7 + [5e-4])


def test_a_plateau_cuts_the_rate_tenfold_and_at_most_twice():
    rate = epoch_schedule(
        TrainSettings(schedule="plateau", learning_rate=1e-3).resolve(PLACEHOLDERS)
    )
    losses = [3, 2, 2, 2.5, 2.1, 1, *[1.5] * 9]
    epochs = [Epoch(n, "", {"loss": 0, "val_loss": x}, 1) for n, x in enumerate(losses, 1)]
    rates = [rate(epochs[:count]) for count in range(len(epochs) + 1)]
    assert rates == pytest.approx([1e-3] * 5 + [1e-4] * 4 + [1e-5] * 7)


TWO_DEVICES = """
import json, sys
from pathlib import Path
from edgecnn.settings import TrainSettings
from edgecnn.workflows.train import train
import keras
if keras.backend.backend() == "tensorflow":
    import tensorflow as tf
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, 2 * [tf.config.LogicalDeviceConfiguration()])
from edgecnn.training import data_parallel, loop

def spy(model, batch):
    parts = data_parallel.shard_batch(model, batch)
    sizes = [len(x) for x in getattr(parts[0], "values", [])]
    Path("shares.json").write_text(json.dumps([data_parallel.replica_count(), sizes]))
    return parts

loop.shard_batch = spy
train(sys.argv[1], TrainSettings(**json.loads(sys.argv[2])), out=Path("two"))
if keras.backend.backend() == "tensorflow":
    with data_parallel.data_parallel(16, batch_norm=True):
        assert data_parallel.replica_count() == 1, "BatchNorm would see 8 photos"
    normalised = TrainSettings(size=16, depth=0.4, epochs=2, batch_size=32)
    train(sys.argv[1], normalised, out=Path("normalised"))
    train(sys.argv[1], TrainSettings(weights=Path("normalised"), epochs=1), out=Path("tuned"))
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_two_devices_share_each_batch(backend, photos):
    settings = {"model": "lenet5", "epochs": 5, "optimizer": "sgd", "learning_rate": 0.02}
    env = os.environ | {"KERAS_BACKEND": backend}
    if backend == "jax":
        env["PYTHONPATH"] = str(outside("EDGECNN_BACKENDS"))
        env["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    command = [sys.executable, "-c", TWO_DEVICES, photos, json.dumps(settings)]
    subprocess.run(command, env=env, check=True)
    replicas, sizes = json.loads(Path("shares.json").read_text())
    losses = [epoch.metrics["loss"] for epoch in Run(Path("two")).history().epochs]
    assert replicas == 2
    assert losses[-1] < 0.9 * losses[0]
    if backend == "tensorflow":
        assert sizes == [8, 8]
        alone = train(photos, TrainSettings(**settings)).history.epochs
        assert losses == pytest.approx([epoch.metrics["loss"] for epoch in alone], rel=0.01)
