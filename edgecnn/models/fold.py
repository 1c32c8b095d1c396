"""Merge layers that only scale, shift or pad into the convolution beside them. Outputs stay."""

import numpy as np

from edgecnn.models.graph import CONVOLUTIONS, LINEAR_KINDS, Array, Graph, Node


def fold_batch_norm(graph: Graph) -> None:
    for norm in [node for node in graph.nodes if node.kind == "BatchNormalization"]:
        if norm.inputs == [graph.input_name]:
            continue
        layer = graph[norm.inputs[0]]
        if (
            layer.kind not in LINEAR_KINDS
            or layer.config["activation"] != "linear"
            or graph.sole_consumer(layer.name) is not norm
        ):
            continue
        deviation = np.sqrt(norm.weights["moving_variance"] + norm.config["epsilon"])
        scale = norm.weights.get("gamma", 1) / deviation
        scale_outputs(layer, scale)
        add_bias(layer, norm.weights.get("beta", 0) - scale * norm.weights["moving_mean"])
        graph.remove(norm)


def fold_rescaling(graph: Graph) -> None:
    """Move input normalisation into the first convolution, unless that pads what it reads."""
    for rescaling in [node for node in graph.nodes if node.kind == "Rescaling"]:
        conv = graph.sole_consumer(rescaling.name)
        if conv is None or conv.kind != "Conv2D" or conv.config["groups"] != 1:
            continue
        scale, offset = (
            np.asarray(rescaling.config[key], np.float32).reshape(-1, 1)
            for key in ("scale", "offset")
        )
        if conv.config["padding"] == "same" and offset.any():
            continue
        kernel = conv.weights["kernel"]
        add_bias(conv, (kernel * offset).sum(axis=(0, 1, 2)))
        conv.weights["kernel"] = kernel * scale
        graph.remove(rescaling)


def fold_padding(graph: Graph) -> None:
    """Replace a padding layer by the convolution's own padding, where the two are the same."""
    for pad in [node for node in graph.nodes if node.kind == "ZeroPadding2D"]:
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
    """What `padding="same"` adds before and after each axis, at stride 1."""
    return tuple(((side - 1) // 2, side // 2) for side in conv.config["kernel_size"])


def scale_outputs(layer: Node, scale: Array) -> None:
    kernel = layer.weights["kernel"]
    # A depthwise kernel is (height, width, inputs, multiplier): its last two axes are the outputs.
    shape = kernel.shape[2:] if layer.kind == "DepthwiseConv2D" else -1
    layer.weights["kernel"] = kernel * scale.reshape(shape)
    if "bias" in layer.weights:
        layer.weights["bias"] = layer.weights["bias"] * scale


def add_bias(layer: Node, bias: Array) -> None:
    layer.config["use_bias"] = True
    layer.weights["bias"] = layer.weights.get("bias", 0) + bias
