"""Lower a graph: rewrite it, with the same outputs, so that each node is one XNNPACK int8 op."""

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
    """Return a lowered copy, and the saturation range of each tensor that only an activation reads.

    Outside that range the activation's output no longer changes, so int8 need not cover it.
    """
    graph = graph.copy()
    saturation = {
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
    for node in graph.of_kind("GlobalMaxPooling2D"):
        _lower_global_max(graph, node)
    fold_rescaling(graph)
    for node in graph.of_kind("Rescaling"):
        _lower_rescaling(graph, node)
    return graph, saturation


def make_depthwise(node: Node, scale: Array, offset: Array) -> None:
    """Turn a node into a 1×1 depthwise convolution. `scale` and `offset` are (channels,)."""
    node.kind = "DepthwiseConv2D"
    node.weights = {"kernel": scale.reshape(1, 1, -1, 1), "bias": offset}
    node.config = dict.fromkeys(("kernel_size", "strides", "dilation_rate"), (1, 1))
    node.config |= {"padding": "valid", "activation": "linear"}


def _split_gate(graph: Graph, node: Node) -> None:
    """Write a swish as x * gate(x). TFLite has a hard-swish op, but XNNPACK has no int8 one."""
    [x] = node.inputs
    gate = "sigmoid" if node.activation == "silu" else "hard_sigmoid"
    graph.insert_before(node, "gate", "Activation", activation=gate)
    node.kind = "Multiply"
    node.config = {}
    node.inputs = [x, *node.inputs]


def _lower_hard_sigmoid(graph: Graph, node: Node) -> None:
    """Write it as relu6(x + 3) / 6, with the ReLU fused and the sixth moved into later weights."""
    graph.insert_before(node, "shift", "Rescaling", scale=1.0, offset=3.0)
    node.config["activation"] = "relu6"
    if not _push_scale(graph, node.name, 1 / 6):
        graph.insert_after(
            node.name, f"{node.name}{DERIVED}sixth", "Rescaling", scale=1 / 6, offset=0
        )


def _lower_global_max(graph: Graph, node: Node) -> None:
    """Pool over one window of the whole map. TFLite's REDUCE_MAX is slow without XNNPACK."""
    [name] = node.inputs
    if node.config["keepdims"] and name != graph.input_name:
        node.kind = "MaxPooling2D"
        node.config = {"pool_size": graph[name].spatial, "strides": (1, 1), "padding": "valid"}


def _lower_layer_norm(graph: Graph, node: Node) -> None:
    if np.ravel(node.config["axis"]).tolist() in ([-1], [len(node.spatial) + 1]):
        graph.insert_before(node, "standardise", "Standardise", epsilon=node.config["epsilon"])
        make_rescaling(node, node.weights.get("gamma", 1), node.weights.get("beta", 0))


def _lower_unit_norm(graph: Graph, node: Node) -> None:
    if node.config["axis"] == -1:
        graph.insert_before(node, "standardise", "Standardise", epsilon=1e-6, centre=False)
        make_rescaling(node, node.channels**-0.5, 0)


def _lower_rescaling(graph: Graph, node: Node) -> None:
    """Make a scale and an offset one op where possible, since two would round twice."""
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
    """Fold `scale` into the next weights, and say whether the layers between allowed that."""
    scaled = {tensor}
    layers = []
    for node in graph.nodes:
        scaled_inputs = sum(name in scaled for name in node.inputs)
        if not scaled_inputs:
            continue
        if node.kind in LINEAR_KINDS:
            layers.append(node)
        elif node.kind in POOLING_AND_PADDING + RESHAPING or (
            node.kind == "Multiply" and scaled_inputs == 1
        ):
            scaled.add(node.name)
        else:
            return False
    if any(map(graph.is_output, scaled)):
        return False
    for layer in layers:
        scale_inputs(layer, np.array([scale], np.float32))
    return True
