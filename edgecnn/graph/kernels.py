"""Arithmetic on the weights of a convolution or a dense layer, whatever its kernel's layout."""

import math

import numpy as np

from edgecnn.graph.graph import Array, Node


def output_count(layer: Node) -> int:
    shape = layer.weights["kernel"].shape
    # A depthwise kernel is (height, width, inputs, multiplier): its last two axes are the outputs.
    return int(math.prod(shape[2:]) if layer.kind == "DepthwiseConv2D" else shape[-1])


def kernel_matrix(layer: Node) -> Array:
    """The kernel with one column for each output channel."""
    return layer.weights["kernel"].reshape(-1, output_count(layer))


def set_kernel_matrix(layer: Node, columns: Array) -> None:
    layer.weights["kernel"] = columns.reshape(layer.weights["kernel"].shape).astype(np.float32)


def broadcast_to_kernel(layer: Node, values: Array) -> Array:
    """For each place in the kernel's last two axes, the value of the input channel it reads."""
    inputs, outputs = layer.weights["kernel"].shape[-2:]
    group_count = layer.config.get("groups", 1)
    groups = np.broadcast_to(values, inputs * group_count).reshape(group_count, inputs).T
    return np.repeat(groups, outputs // group_count, axis=1)


def constant_response(layer: Node, constant_input: Array) -> Array:
    """What the kernel puts out for an input that is the same at every position."""
    weighted = layer.weights["kernel"] * broadcast_to_kernel(layer, constant_input)
    response: Array = weighted.reshape(-1, output_count(layer)).sum(axis=0)
    return response


def scale_inputs(layer: Node, scale: Array) -> None:
    layer.weights["kernel"] = layer.weights["kernel"] * broadcast_to_kernel(layer, scale)


def scale_outputs(layer: Node, scale: Array) -> None:
    set_kernel_matrix(layer, kernel_matrix(layer) * scale)
    if "bias" in layer.weights:
        layer.weights["bias"] = layer.weights["bias"] * scale


def add_bias(layer: Node, bias: Array) -> None:
    layer.config["use_bias"] = True
    before = layer.weights.get("bias", np.zeros(output_count(layer)))
    layer.weights["bias"] = (before + bias).astype(np.float32)
