"""Adjust a changed graph, layer by layer, so that it gives the original's values again."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view

from edgecnn.data.samples import Indices, Samples
from edgecnn.graph.executor import Executor, photos_in_memory
from edgecnn.graph.graph import LINEAR_KINDS, Array, Graph, Node
from edgecnn.graph.kernels import add_bias, kernel_matrix, set_kernel_matrix
from edgecnn.progress import working

# The layer, what it reads now, and the original's output less its own.
LayerUpdate: TypeAlias = Callable[[Node, Array, Array], None]

_ROWS_PER_INPUT = 40
_FEWEST_ROWS, _MOST_ROWS = 20_000, 40_000
_RIDGE = 0.002


def reconstruct_layers(
    graph: Graph,
    original: Graph,
    photos: Samples,
    adjust: LayerUpdate,
    kept_channels: Mapping[str, Indices] | None = None,
) -> None:
    """Each layer is adjusted with those before it already adjusted, so errors do not add up."""
    count = max(2, min(len(photos), photos_in_memory(graph, 96)))
    pixels = photos.pixels(np.arange(count) % len(photos))
    changed, reference = Executor(graph), Executor(original)
    changed.start(pixels)
    reference.start(pixels)
    originals: Iterator[Node] = iter(original.nodes)
    with working("Matching layers to the original", len(graph.nodes)) as advance:
        for node in graph.nodes:
            if node.kind in LINEAR_KINDS:
                for earlier in originals:
                    reference.step(earlier)
                    if earlier.name == node.name:
                        break
                wanted = reference.value(node.name)
                if kept_channels:
                    wanted = wanted[..., kept_channels[node.name]]
                adjust(node, changed.value(node.inputs[0]), wanted - changed.trial(node))
            changed.step(node)
            advance(1)


def correct_bias(layer: Node, _inputs: Array, shortfall: Array) -> None:
    rows = shortfall.reshape(len(shortfall), -1).mean(axis=0).reshape(-1, shortfall.shape[-1])
    add_bias(layer, rows.mean(axis=0))


def refit_layer(layer: Node, inputs: Array, shortfall: Array) -> None:
    """Least squares: the inputs that are left make up for those that went."""
    if layer.kind == "DepthwiseConv2D":
        correct_bias(layer, inputs, shortfall)
    else:
        regression = LeastSquares.of(layer, inputs, shortfall)
        regression.assign(layer, kernel_matrix(layer) + regression.best_change())


@dataclass(frozen=True)
class LeastSquares:
    """Of a convolution's or a dense layer's shortfall on its inputs."""

    input_mean: Array
    shortfall_mean: Array
    gram: Array
    correlation: Array

    @classmethod
    def of(cls, layer: Node, inputs: Array, shortfall: Array) -> "LeastSquares":
        x, y = _regression_rows(layer, inputs, shortfall)
        x_mean, y_mean = x.mean(axis=0), y.mean(axis=0)
        x -= x_mean
        gram = (x.T @ x).astype(np.float64)
        # With few rows for each weight, stay close to the weights that the layer has.
        ridge = _RIDGE + x.shape[1] / len(x)
        spread = gram.diagonal() + 0.01 * gram.diagonal().mean() + 1e-6
        return cls(x_mean, y_mean, gram + np.diag(ridge * spread), x.T @ (y - y_mean))

    def best_change(self) -> Array:
        change: Array = scipy.linalg.solve(self.gram, self.correlation, assume_a="pos")
        return change.astype(np.float32)

    def assign(self, layer: Node, columns: Array) -> None:
        """Set the kernel, and the bias that is best with it."""
        add_bias(layer, self.shortfall_mean - self.input_mean @ (columns - kernel_matrix(layer)))
        set_kernel_matrix(layer, columns)


def _regression_rows(layer: Node, inputs: Array, outputs: Array) -> tuple[Array, Array]:
    """Pairs of what one output position reads and what it should add, drawn at random."""
    width, positions = len(kernel_matrix(layer)), outputs.shape[:-1]
    total = math.prod(positions)
    count = min(total, _MOST_ROWS, max(_FEWEST_ROWS, _ROWS_PER_INPUT * width))
    drawn = np.unravel_index(
        np.random.default_rng(0).choice(total, count, replace=False), positions
    )
    read = _patches(layer, inputs, positions[1:]) if layer.kind == "Conv2D" else inputs
    return read[drawn].reshape(count, width), outputs[drawn]


def _patches(conv: Node, inputs: Array, output_size: tuple[int, ...]) -> Array:
    """A view: (photo, row, column) of the output, then the kernel's rows, columns and channels."""
    strides, dilations = conv.config["strides"], conv.config["dilation_rate"]
    spans = (np.array(conv.config["kernel_size"]) - 1) * dilations + 1
    missing = ((np.array(output_size) - 1) * strides + spans - inputs.shape[1:3]).clip(0)
    if missing.any():
        inputs = np.pad(inputs, [(0, 0), *((n // 2, n - n // 2) for n in missing), (0, 0)])
    windows = np.moveaxis(sliding_window_view(inputs, tuple(spans), axis=(1, 2)), 3, -1)
    return windows[:, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
