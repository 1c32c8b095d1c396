"""Layer-wise reconstruction: refit a changed graph so that each layer gives the original's output.

It follows channel pruning (He et al. 2017), weight rounding and activation swaps. It needs only
unlabelled photos, and no gradients.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view

from edgecnn.data.samples import Indices, Samples
from edgecnn.graph.executor import Executor, photos_in_memory
from edgecnn.graph.graph import LINEAR_KINDS, Array, Graph, Node
from edgecnn.graph.kernels import add_bias, kernel_matrix, set_kernel_matrix
from edgecnn.progress import working

# Changes a convolution or dense layer in place. It is given the layer, the layer's inputs in the
# changed graph, (photos, ..., input channels), and the residual: the original layer's output
# minus this one's, (photos, ..., output channels).
LayerUpdate: TypeAlias = Callable[[Node, Array, Array], None]

# A regression has one row for each output position that is sampled.
_ROWS_PER_INPUT = 40
_MIN_ROWS = 20_000
_MAX_ROWS = 40_000
_RIDGE = 0.002


def reconstruct_layers(
    graph: Graph,
    original: Graph,
    photos: Samples,
    update: LayerUpdate,
    kept_channels: Mapping[str, Indices] | None = None,
) -> None:
    """Call `update` on each convolution and dense layer of `graph`, from first to last.

    Each layer sees the outputs of those that are already updated, so errors do not add up.
    After pruning, `kept_channels` gives the original's channels that each tensor still has.
    """
    count = max(2, min(len(photos), photos_in_memory(graph, 96)))
    pixels = photos.pixels(np.arange(count) % len(photos))
    changed = Executor(graph)
    reference = Executor(original)
    changed.start(pixels)
    reference.start(pixels)
    original_nodes = iter(original.nodes)

    def original_output(name: str) -> Array:
        for node in original_nodes:
            reference.step(node)
            if node.name == name:
                break
        output = reference.value(name)
        return output[..., kept_channels[name]] if kept_channels else output

    with working("Reconstructing each layer's output", len(graph.nodes)) as advance:
        for node in graph.nodes:
            if node.kind in LINEAR_KINDS:
                residual = original_output(node.name) - changed.trial(node)
                update(node, changed.value(node.inputs[0]), residual)
            changed.step(node)
            advance(1)


def correct_bias(layer: Node, _inputs: Array, residual: Array) -> None:
    """Add each channel's mean residual to its bias: bias correction (Nagel et al. 2019)."""
    mean_over_photos = residual.reshape(len(residual), -1).mean(axis=0)
    add_bias(layer, mean_over_photos.reshape(-1, residual.shape[-1]).mean(axis=0))


def refit_layer(layer: Node, inputs: Array, residual: Array) -> None:
    """Refit the kernel and bias by least squares. A depthwise layer gets only a new bias."""
    if layer.kind == "DepthwiseConv2D":
        correct_bias(layer, inputs, residual)
    else:
        regression = LeastSquares.of(layer, inputs, residual)
        regression.assign(layer, kernel_matrix(layer) + regression.best_change())


@dataclass(frozen=True)
class LeastSquares:
    """A ridge regression of a layer's residual on its inputs.

    A convolution's inputs are its patches, so their number is kernel height x width x channels.
    """

    input_mean: Array  # (inputs,)
    residual_mean: Array  # (outputs,)
    gram: Array  # (inputs, inputs), of the centred inputs, with the ridge added
    correlation: Array  # (inputs, outputs)

    @classmethod
    def of(cls, layer: Node, inputs: Array, residual: Array) -> Self:
        """Gather the normal equations from a sample of the layer's output positions."""
        x, y = _sample_rows(layer, inputs, residual)
        x_mean = x.mean(axis=0)
        y_mean = y.mean(axis=0)
        x -= x_mean
        gram = (x.T @ x).astype(np.float64)
        # With few rows for each weight, stay close to the weights that the layer has.
        ridge = _RIDGE + x.shape[1] / len(x)
        input_scale = gram.diagonal() + 0.01 * gram.diagonal().mean() + 1e-6
        return cls(x_mean, y_mean, gram + np.diag(ridge * input_scale), x.T @ (y - y_mean))

    def best_change(self) -> Array:
        """Return the change to the kernel, (inputs, outputs), that best removes the residual."""
        change: Array = scipy.linalg.solve(self.gram, self.correlation, assume_a="pos")
        return change.astype(np.float32)

    def assign(self, layer: Node, kernel: Array) -> None:
        """Give the layer this kernel, (inputs, outputs), and the bias that is best with it."""
        add_bias(layer, self.residual_mean - self.input_mean @ (kernel - kernel_matrix(layer)))
        set_kernel_matrix(layer, kernel)


def _sample_rows(layer: Node, inputs: Array, residual: Array) -> tuple[Array, Array]:
    """Draw output positions at random. Return what each reads, and its residual, as rows."""
    input_count = len(kernel_matrix(layer))
    positions = residual.shape[:-1]
    position_count = math.prod(positions)
    row_count = min(position_count, _MAX_ROWS, max(_MIN_ROWS, _ROWS_PER_INPUT * input_count))
    flat_indices = np.random.default_rng(0).choice(position_count, row_count, replace=False)
    drawn = np.unravel_index(flat_indices, positions)
    if layer.kind == "Conv2D":
        inputs = _patches(layer, inputs, positions[1:])
    return inputs[drawn].reshape(row_count, input_count), residual[drawn]


def _patches(conv: Node, inputs: Array, output_size: tuple[int, ...]) -> Array:
    """Return an im2col view: (photos, out height, out width, kernel height, width, channels)."""
    strides = conv.config["strides"]
    dilations = conv.config["dilation_rate"]
    spans = (np.array(conv.config["kernel_size"]) - 1) * dilations + 1
    padding = ((np.array(output_size) - 1) * strides + spans - inputs.shape[1:3]).clip(0)
    if padding.any():
        inputs = np.pad(inputs, [(0, 0), *((n // 2, n - n // 2) for n in padding), (0, 0)])
    windows = np.moveaxis(sliding_window_view(inputs, tuple(spans), axis=(1, 2)), 3, -1)
    return windows[:, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
