"""Sensitivity analysis: estimate how much the logits depend on each channel of each tensor.

A layer adds `gain * perturbation` to a tensor, with the gain at zero. The squared gradient of a
random projection of the logits with respect to that gain is, on average and to first order, the
squared change in the logits that the perturbation would cause (Hutchinson's estimator). One
backward pass covers every channel at once.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from edgecnn.data.samples import Samples
from edgecnn.graph.graph import Array, Graph
from edgecnn.graph.names import DERIVED
from edgecnn.progress import working
from edgecnn.training.objectives import objective_for

# Each batch gives one noisy estimate, so many small ones beat few large ones.
_BATCH_SIZE = 4


def noise_sensitivity(graph: Graph, tensors: Collection[str], photos: Samples) -> dict[str, Array]:
    """Estimate the logits' mean squared change when one channel gets noise of variance 1.

    Return an array of shape (channels,) for each tensor. Int8 calibration weighs errors by it.
    """
    return _measure(graph, dict.fromkeys(tensors), photos)


def removal_sensitivity(
    graph: Graph, means: Mapping[str, Array], photos: Samples
) -> dict[str, Array]:
    """Estimate the logits' mean squared change when one channel is replaced by its mean.

    `means` and the result have an array of shape (channels,) for each tensor.
    """
    return _measure(graph, means, photos)


def _measure(graph: Graph, means: Mapping[str, Array | None], photos: Samples) -> dict[str, Array]:
    """Perturb each tensor by its distance from its mean, or with noise where the mean is None."""
    perturbed = graph.copy()
    for node in perturbed.nodes:
        node.config["trainable"] = False
    perturbations = {}
    for seed, (name, mean) in enumerate(means.items()):
        node = perturbed.insert_after(name, f"{name}{DERIVED}perturbation", "Perturbation")
        perturbations[node.name] = _Perturbation(mean, seed, node.name)
    model = perturbed.build(replace=lambda node, _: perturbations.get(node.name))
    optimizer = _SumOfSquares(learning_rate=1.0, name="sum_of_squares")
    change = objective_for(photos.task).change

    def projection(directions: Any, outputs: Any) -> Any:
        products = directions * change(ops.stop_gradient(outputs), outputs)
        return ops.sum(products, axis=tuple(range(1, len(outputs.shape))))

    model.compile(optimizer, projection)
    rng = np.random.default_rng(0)
    output_shape = model.output.shape[1:]
    steps = 0
    with working("Measuring each layer's sensitivity", len(photos)) as advance:
        for pixels in photos.batches(_BATCH_SIZE):
            directions = rng.choice([-1.0, 1.0], (_BATCH_SIZE, *output_shape))
            full_batch = np.resize(pixels, (_BATCH_SIZE, *pixels.shape[1:]))
            model.train_on_batch(full_batch.astype(np.float32), directions.astype(np.float32))
            steps += 1
            advance(len(pixels))
    # The loss is a mean over the batch, which shrinks a squared gradient by the batch's size.
    scale = _BATCH_SIZE / (steps * math.prod(output_shape))
    return {
        name: scale * optimizer.total_for(layer.gain).numpy()
        for name, layer in zip(means, perturbations.values(), strict=True)
    }


class _Perturbation(keras.layers.Layer):
    """Passes its input on unchanged, but has a gain for each channel to take gradients by."""

    def __init__(self, mean: Array | None, seed: int, name: str) -> None:
        super().__init__(name=name)
        self._mean = mean
        self._seeds = keras.random.SeedGenerator(seed)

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
