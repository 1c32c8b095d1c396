"""How much the logits depend on each channel of each tensor.

A probe adds `gain * disturbance` to a tensor, with the gain at zero. The squared gradient of a
random projection of the logits with respect to that gain is, on average, the squared change in
the logits that the disturbance would cause. One backward pass covers every channel at once.
"""

from collections.abc import Collection, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from edgecnn.data.samples import Samples
from edgecnn.graph.graph import Array, Graph
from edgecnn.graph.names import DERIVED
from edgecnn.progress import working

# Each batch gives one noisy estimate, so many small ones beat few large ones.
_BATCH_SIZE = 4


def noise_sensitivity(graph: Graph, tensors: Collection[str], photos: Samples) -> dict[str, Array]:
    """The logits' mean squared change when one channel gets noise of variance 1."""
    return _measure(graph, dict.fromkeys(tensors), photos)


def removal_sensitivity(
    graph: Graph, means: Mapping[str, Array], photos: Samples
) -> dict[str, Array]:
    """The logits' mean squared change when one channel is replaced by its mean."""
    return _measure(graph, means, photos)


def _measure(graph: Graph, means: Mapping[str, Array | None], photos: Samples) -> dict[str, Array]:
    probed, probes = graph.copy(), {}
    for node in probed.nodes:
        node.config["trainable"] = False
    for seed, (name, mean) in enumerate(means.items()):
        node = probed.insert_after(name, f"{name}{DERIVED}probe", "Probe")
        probes[node.name] = _Probe(mean, seed, node.name)
    model = probed.build(replace=lambda node, _: probes.get(node.name))
    optimizer = _SumOfSquares(learning_rate=1.0, name="sum_of_squares")
    model.compile(optimizer, _projection)

    rng = np.random.default_rng(0)
    class_count, steps = model.output.shape[-1], 0
    with working("Measuring each layer's influence", len(photos)) as advance:
        for pixels in photos.batches(_BATCH_SIZE):
            directions = rng.choice([-1.0, 1.0], (_BATCH_SIZE, class_count))
            # A shift of all the logits changes no probability.
            directions -= directions.mean(axis=1, keepdims=True)
            full = np.resize(pixels, (_BATCH_SIZE, *pixels.shape[1:]))
            model.train_on_batch(full.astype(np.float32), directions.astype(np.float32))
            steps += 1
            advance(len(pixels))
    # The loss is a mean over the batch, which shrinks a squared gradient by the batch's size.
    scale = _BATCH_SIZE / (steps * class_count)
    return {
        name: scale * optimizer.total_for(probe.gain).numpy()
        for name, probe in zip(means, probes.values(), strict=True)
    }


def _projection(directions: Any, logits: Any) -> Any:
    return ops.sum(directions * logits, axis=-1)


class _Probe(keras.layers.Layer):
    def __init__(self, mean: Array | None, seed: int, name: str) -> None:
        super().__init__(name=name)
        self._mean, self._seeds = mean, keras.random.SeedGenerator(seed)

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.gain = self.add_weight(shape=input_shape[-1:], initializer="zeros", name="gain")

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def call(self, x: Any) -> Any:
        if self._mean is not None:
            return x + self.gain * ops.subtract(ops.stop_gradient(x), self._mean)
        # Channels can share their noise, since each has a gain of its own.
        shape = (_BATCH_SIZE, *x.shape[1:-1], 1)
        return x + self.gain * ops.sign(keras.random.normal(shape, seed=self._seeds))


class _SumOfSquares(keras.optimizers.Optimizer):
    """Adds up squared gradients and changes nothing. Keras offers gradients in no other way."""

    def build(self, variables: list[Any]) -> None:
        super().build(variables)
        self._totals = [self.add_variable_from_reference(v, "total") for v in variables]

    def total_for(self, variable: Any) -> Any:
        return self._totals[self._get_variable_index(variable)]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        self.assign_add(self.total_for(variable), ops.square(gradient))
