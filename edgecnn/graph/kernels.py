"""Arithmetic on the weights of a convolution or a dense layer, whatever its kernel's layout."""

import math

import numpy as np

from edgecnn.graph.graph import Array, Node


def output_count(layer: Node) -> int:
    """Return the number of output channels."""
    shape = layer.weights["kernel"].shape
    # A depthwise kernel is (height, width, inputs, multiplier): its last two axes are the outputs.
    return int(math.prod(shape[2:]) if layer.kind == "DepthwiseConv2D" else shape[-1])


def kernel_matrix(layer: Node) -> Array:
    """Return the kernel as (weights for one output, output channels)."""
    return layer.weights["kernel"].reshape(-1, output_count(layer))


def set_kernel_matrix(layer: Node, columns: Array) -> None:
    """Set the kernel from a matrix that is laid out as `kernel_matrix` returns it."""
    layer.weights["kernel"] = columns.reshape(layer.weights["kernel"].shape).astype(np.float32)


def broadcast_to_kernel(layer: Node, values: Array) -> Array:
    """Spread one value for each input channel over the kernel's last two axes.

    Each position gets the value of the channel that it reads, in grouped convolutions too.
    """
    inputs, outputs = layer.weights["kernel"].shape[-2:]
    group_count = layer.config.get("groups", 1)
    groups = np.broadcast_to(values, inputs * group_count).reshape(group_count, inputs).T
    return np.repeat(groups, outputs // group_count, axis=1)


def constant_response(layer: Node, constant_input: Array) -> Array:
    """Return the kernel's (output channels,) response to an input that is the same everywhere."""
    weighted = layer.weights["kernel"] * broadcast_to_kernel(layer, constant_input)
    response: Array = weighted.reshape(-1, output_count(layer)).sum(axis=0)
    return response


def scale_inputs(layer: Node, scale: Array) -> None:
    """Change the weights as if each input channel had been multiplied by `scale`."""
    layer.weights["kernel"] = layer.weights["kernel"] * broadcast_to_kernel(layer, scale)


def scale_outputs(layer: Node, scale: Array) -> None:
    """Multiply each output channel by `scale`."""
    set_kernel_matrix(layer, kernel_matrix(layer) * scale)
    if "bias" in layer.weights:
        layer.weights["bias"] = layer.weights["bias"] * scale


def add_bias(layer: Node, bias: Array) -> None:
    """Add to the layer's bias, giving it one if it has none."""
    layer.config["use_bias"] = True
    before = layer.weights.get("bias", np.zeros(output_count(layer)))
    layer.weights["bias"] = (before + bias).astype(np.float32)
