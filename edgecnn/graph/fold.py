"""Fold layers that only scale, shift or pad into their neighbours, without changing outputs."""

import numpy as np
from numpy.typing import ArrayLike

from edgecnn.graph.graph import CONVOLUTIONS, LINEAR_KINDS, Array, Graph, Node
from edgecnn.graph.kernels import add_bias, constant_response, scale_inputs, scale_outputs


def fold_batch_norm(graph: Graph) -> None:
    """Fold each BatchNorm into the layer before it, or else turn it into a plain rescaling."""
    for node in list(graph.nodes):
        if node.kind == "BatchNormalization" and node.config["axis"] in (-1, len(node.spatial) + 1):
            deviation = np.sqrt(node.weights["moving_variance"] + node.config["epsilon"])
            scale = node.weights.get("gamma", 1) / deviation
            offset = node.weights.get("beta", 0) - scale * node.weights["moving_mean"]
            make_rescaling(node, scale, offset)
        if node.kind == "Rescaling":
            _fold_backward(graph, node)


def fold_rescaling(graph: Graph) -> None:
    """Fold each rescaling into the layer before it, or else into the layer after it.

    An offset cannot move into a layer that pads its input, since the padding would get it too.
    """
    for node in graph.of_kind("Rescaling"):
        _fold_backward(graph, node)
    for node in graph.of_kind("Rescaling"):
        layer = graph.sole_consumer(node.name)
        scale, offset = rescaling_of(node)
        if layer and layer.kind in LINEAR_KINDS and not (offset.any() and _pads_its_input(layer)):
            add_bias(layer, constant_response(layer, offset))
            scale_inputs(layer, scale)
            graph.remove(node)


def fold_padding(graph: Graph) -> None:
    """Replace a padding layer by the convolution's own padding, where the two are the same."""
    for pad in graph.of_kind("ZeroPadding2D"):
        conv = graph.sole_consumer(pad.name)
        if (
            conv is not None
            and conv.kind in CONVOLUTIONS
            and conv.config["padding"] == "valid"
            and tuple(conv.config["strides"]) == tuple(conv.config["dilation_rate"]) == (1, 1)
            and np.array_equal(pad.config["padding"], same_padding(conv))
        ):
            conv.config["padding"] = "same"
            graph.remove(pad)


def same_padding(conv: Node) -> tuple[tuple[int, int], ...]:
    """Return what `padding="same"` adds before and after each axis, at stride 1."""
    return tuple(((size - 1) // 2, size // 2) for size in conv.config["kernel_size"])


def rescaling_of(node: Node) -> tuple[Array, Array]:
    """Return a rescaling's scale and offset, each of shape (1,) or (channels,)."""
    scale, offset = (np.ravel(node.config[key]).astype(np.float32) for key in ("scale", "offset"))
    return scale, offset


def make_rescaling(node: Node, scale: ArrayLike, offset: ArrayLike) -> None:
    """Turn a node into `x * scale + offset`, in place."""
    node.kind = "Rescaling"
    node.config = {}
    node.weights = {}
    node.call = None
    for key, values in (("scale", np.ravel(scale)), ("offset", np.ravel(offset))):
        node.config[key] = float(values[0]) if len(set(values)) == 1 else values.tolist()


def _fold_backward(graph: Graph, node: Node) -> None:
    before = graph.producer(node)
    scale, offset = rescaling_of(node)
    if before and before.kind == "Rescaling":
        first_scale, first_offset = rescaling_of(before)
        make_rescaling(before, first_scale * scale, first_offset * scale + offset)
        graph.remove(node)
    elif before and before.kind in LINEAR_KINDS and before.config["activation"] == "linear":
        scale_outputs(before, scale)
        add_bias(before, offset)
        graph.remove(node)


def _pads_its_input(layer: Node) -> bool:
    return layer.config.get("padding") == "same" and max(layer.config["kernel_size"]) > 1
