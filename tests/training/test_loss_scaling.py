"""Training in float16 keeps small gradients and skips overflowed ones, on every backend."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import ops

from edgecnn.graph.from_keras import read_graph
from edgecnn.runtime.errors import InputError
from edgecnn.settings import PLACEHOLDERS, TrainSettings
from edgecnn.training.data_parallel import data_parallel, replica_count
from edgecnn.training.hardware import make_repeatable
from edgecnn.training.loop import FitConfig, fit
from edgecnn.training.optimizers import make_optimizer
from edgecnn.training.scratch import scratch_model
from tests.support import ROOT, outside

FLOAT16 = "mixed_float16"
PIXELS = np.random.default_rng(0).uniform(0, 1, (4, 3, 3, 3)).astype(np.float32)
# A step gives the loss's gradient for each photo's output. Only the last device sees an overflow.
TINY = [1e-8, 1e-8, 1e-8, 1e-8]
ORDINARY = [0.1, -0.2, 0.3, 0.1]
OVERFLOWING = [0.1, -0.2, 0.3, 1e15]


@dataclass
class Steps:
    gradients: list

    def __len__(self):
        return len(self.gradients)

    def epoch(self, number):
        return ((PIXELS, np.float32(step)[:, np.newaxis]) for step in self.gradients)


@pytest.fixture(scope="module")
def graph():
    make_repeatable(0)
    pixels = keras.Input(PIXELS.shape[1:])
    features = keras.layers.GlobalAveragePooling2D()(keras.layers.Conv2D(4, 2)(pixels))
    return read_graph(keras.Model(pixels, keras.layers.Dense(1)(features)))


def trained(graph, policy, steps, epochs=1, checkpoint=None, should_continue=None, **options):
    """Return the change to the convolution's kernel, and the optimizer."""
    settings = TrainSettings(**{"optimizer": "sgd", "learning_rate": 0.1} | options).resolve(
        PLACEHOLDERS
    )
    with data_parallel(len(PIXELS), batch_norm=False):
        assert replica_count() == int(os.getenv("EXPECTED_REPLICAS", 1))
        model = scratch_model(graph, policy)
        start = model.get_weights()[0]
        optimizer = make_optimizer(model, settings, total_steps=10)
        model.compile(optimizer, lambda gradients, outputs: ops.sum(gradients * outputs, axis=-1))
        fit(
            model,
            FitConfig("scratch", epochs, Steps(steps), dict, None),
            checkpoint,
            should_continue,
        )
    return model.get_weights()[0] - start, optimizer


def test_gradients_too_small_for_float16_survive(graph):
    wanted, plain = trained(graph, "float32", [TINY], learning_rate=1e7)
    change, _ = trained(graph, FLOAT16, [TINY], learning_rate=1e7)
    assert not isinstance(plain, keras.optimizers.LossScaleOptimizer)
    assert np.abs(wanted).min() > 1e-5
    np.testing.assert_allclose(change, wanted, rtol=0.02)


@pytest.mark.parametrize("name", ["sgd", "adamw", "muon"])
def test_a_step_that_overflows_changes_only_the_scale(name, graph):
    options = {"optimizer": name, "weight_decay": 0.1}
    wanted, unbroken = trained(graph, FLOAT16, [ORDINARY, ORDINARY], **options)
    change, optimizer = trained(graph, FLOAT16, [ORDINARY, OVERFLOWING, ORDINARY], **options)
    assert optimizer.scale == unbroken.scale / 2
    assert np.abs(wanted).min() > 0
    np.testing.assert_allclose(change, wanted, rtol=1e-3)


def test_gradients_that_always_overflow_stop_the_run(graph):
    with pytest.raises(InputError, match=r'keep overflowing.*precision = "float32"'):
        trained(graph, FLOAT16, 30 * [OVERFLOWING])


def test_a_resumed_run_keeps_its_scale_and_its_moments(graph):
    options = {"steps": [OVERFLOWING, ORDINARY], "epochs": 2, "optimizer": "adamw"}
    wanted, unbroken = trained(graph, FLOAT16, **options)
    trained(graph, FLOAT16, checkpoint=Path("a.npz"), should_continue=lambda _: False, **options)
    change, resumed = trained(graph, FLOAT16, checkpoint=Path("a.npz"), **options)
    assert resumed.scale == unbroken.scale
    np.testing.assert_array_equal(change, wanted)


@pytest.mark.parametrize(("before", "after"), [("float32", FLOAT16), (FLOAT16, "float32")])
def test_a_checkpoint_resumes_with_or_without_a_scale(before, after, graph):
    options = {"steps": [ORDINARY], "epochs": 2, "schedule": "step"}
    wanted, _ = trained(graph, "float32", **options)
    trained(graph, before, checkpoint=Path("a.npz"), should_continue=lambda _: False, **options)
    change, _ = trained(graph, after, checkpoint=Path("a.npz"), **options)
    np.testing.assert_allclose(change, wanted, rtol=0.02)


RERUN = """
import sys, keras, pytest
if keras.backend.backend() == "tensorflow":
    import tensorflow as tf
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, 2 * [tf.config.LogicalDeviceConfiguration()])
sys.exit(pytest.main([sys.argv[1], "-k", "not elsewhere", "-p", "no:cacheprovider"]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "replicas"), [("tensorflow", 2), ("jax", 2), ("torch", 1)])
def test_all_of_that_holds_elsewhere(backend, replicas):
    paths = [ROOT] if backend == "tensorflow" else [ROOT, outside("EDGECNN_BACKENDS")]
    env = os.environ | {
        "KERAS_BACKEND": backend,
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "XLA_FLAGS": f"--xla_force_host_platform_device_count={replicas}",
        "EXPECTED_REPLICAS": str(replicas),
    }
    subprocess.run([sys.executable, "-c", RERUN, __file__], env=env, check=True)
