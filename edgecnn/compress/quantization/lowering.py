"""Rewrite a graph so that each node is one int8 op that XNNPACK runs. Outputs stay."""

import math

import numpy as np

from edgecnn.compress.quantization.observer import SIGMOID_RANGE, Range
from edgecnn.graph.fold import fold_rescaling, make_rescaling, rescaling_of
from edgecnn.graph.graph import LINEAR_KINDS, Array, Graph, Node
from edgecnn.graph.kernels import scale_inputs
from edgecnn.graph.names import DERIVED

# Layers whose output scales as their input does, channel by channel.
RESHAPING = ("Flatten", "Reshape")
POOLING_AND_PADDING = (
    "AveragePooling2D", "Cropping2D", "GlobalAveragePooling2D", "GlobalMaxPooling2D",
    "MaxPooling2D", "UpSampling2D", "ZeroPadding2D",
)  # fmt: skip

# Past these inputs, an activation's output no longer changes by an int8 step.
_SATURATION = {
    "hard_silu": (-3.0, math.inf),
    "hard_sigmoid": (-3.0, 3.0),
    "silu": (-7.0, math.inf),
    "sigmoid": SIGMOID_RANGE,
    "gelu": (-3.5, math.inf),
    "elu": (-6.0, math.inf),
}


def lower_graph(graph: Graph) -> tuple[Graph, dict[str, Range]]:
    """Also gives, for tensors that only an activation reads, the range that matters."""
    graph = graph.copy()
    useful = {
        node.inputs[0]: _SATURATION[node.activation]
        for node in graph.of_kind("Activation")
        if isinstance(node.activation, str) and node.activation in _SATURATION
        if graph.producer(node)
    }
    for node in graph.of_kind("Activation"):
        if node.activation in ("silu", "hard_silu"):
            _split_gate(graph, node)
    for node in graph.of_kind("Activation"):
        if node.activation == "hard_sigmoid":
            _lower_hard_sigmoid(graph, node)
    for node in graph.of_kind("LayerNormalization"):
        _lower_layer_norm(graph, node)
    for node in graph.of_kind("UnitNormalization"):
        _lower_unit_norm(graph, node)
    fold_rescaling(graph)
    for node in graph.of_kind("Rescaling"):
        _lower_rescaling(graph, node)
    return graph, useful


def make_depthwise(node: Node, scale: Array, offset: Array) -> None:
    """One op that scales and shifts each channel by its own amount."""
    node.kind = "DepthwiseConv2D"
    node.weights = {"kernel": scale.reshape(1, 1, -1, 1), "bias": offset}
    node.config = dict.fromkeys(("kernel_size", "strides", "dilation_rate"), (1, 1))
    node.config |= {"padding": "valid", "activation": "linear"}


def _split_gate(graph: Graph, node: Node) -> None:
    """x * gate(x). TFLite has a hard-swish op, but XNNPACK does not take it in int8."""
    [x], gate = node.inputs, "sigmoid" if node.activation == "silu" else "hard_sigmoid"
    graph.insert_before(node, "gate", "Activation", activation=gate)
    node.kind, node.config, node.inputs = "Multiply", {}, [x, *node.inputs]


def _lower_hard_sigmoid(graph: Graph, node: Node) -> None:
    """relu6(x + 3) / 6, with the ReLU fused and the sixth moved into later weights."""
    graph.insert_before(node, "shift", "Rescaling", scale=1.0, offset=3.0)
    node.config["activation"] = "relu6"
    if not _push_scale(graph, node.name, 1 / 6):
        graph.insert_after(
            node.name, f"{node.name}{DERIVED}sixth", "Rescaling", scale=1 / 6, offset=0
        )


def _lower_layer_norm(graph: Graph, node: Node) -> None:
    if np.ravel(node.config["axis"]).tolist() in ([-1], [len(node.spatial) + 1]):
        graph.insert_before(node, "standardise", "Standardise", epsilon=node.config["epsilon"])
        make_rescaling(node, node.weights.get("gamma", 1), node.weights.get("beta", 0))


def _lower_unit_norm(graph: Graph, node: Node) -> None:
    if node.config["axis"] == -1:
        graph.insert_before(node, "standardise", "Standardise", epsilon=1e-6, centre=False)
        make_rescaling(node, node.channels**-0.5, 0)


def _lower_rescaling(graph: Graph, node: Node) -> None:
    """A multiplication and an addition would be two ops, with a rounding between them."""
    scale, offset = rescaling_of(node)
    if len(scale) == 1 and scale[0] > 0 and _push_scale(graph, node.name, scale[0]):
        make_rescaling(node, 1, offset / scale)
        if not offset.any():
            graph.remove(node)
    elif len(node.spatial) == 2 and max(len(scale), len(offset)) > 1:
        make_depthwise(node, *(values.copy() for values in np.broadcast_arrays(scale, offset)))
    elif offset.any() and (scale != 1).any():
        make_rescaling(graph.insert_before(node, "scale", "Rescaling"), scale, 0)
        make_rescaling(node, 1, offset)


def _push_scale(graph: Graph, tensor: str, scale: float) -> bool:
    """Have the next weights multiply by `scale`, if only layers that pass it on lie between."""
    scaled, layers = {tensor}, []
    for node in graph.nodes:
        count = sum(name in scaled for name in node.inputs)
        if not count:
            continue
        if node.kind in LINEAR_KINDS:
            layers.append(node)
        elif node.kind in POOLING_AND_PADDING + RESHAPING or (node.kind, count) == ("Multiply", 1):
            scaled.add(node.name)
        else:
            return False
    if any(map(graph.is_output, scaled)):
        return False
    for layer in layers:
        scale_inputs(layer, np.array([scale], np.float32))
    return True
