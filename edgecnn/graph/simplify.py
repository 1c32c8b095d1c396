"""Rewrite a graph in a few canonical kinds of layer, without changing its outputs.

Pruning and quantization then have only those kinds to handle.
"""

import math
from typing import Any

import numpy as np

from edgecnn.graph.fold import (
    fold_batch_norm,
    fold_padding,
    fold_rescaling,
    make_rescaling,
    rescaling_of,
)
from edgecnn.graph.graph import LINEAR_KINDS, Graph, Node, Slot
from edgecnn.graph.names import DERIVED

_TRAINING_ONLY = (
    "ActivityRegularization", "AlphaDropout", "AugMix", "CutMix", "Dropout", "GaussianDropout",
    "GaussianNoise", "Identity", "MixUp", "RandAugment", "SpatialDropout2D", "StochasticDepth",
)  # fmt: skip
_ACTIVATION_ALIASES = {"swish": "silu", "hard_swish": "hard_silu"}
_ACTIVATION_OPS = {
    "ops.Relu": "relu",
    "ops.Relu6": "relu6",
    "ops.Sigmoid": "sigmoid",
    "ops.Silu": "silu",
    "ops.HardSigmoid": "hard_sigmoid",
    "ops.HardSilu": "hard_silu",
    "ops.Softmax": "softmax",
    "Softmax": "softmax",
}
_ARITHMETIC_OPS = ("ops.Add", "ops.Subtract", "ops.Multiply", "ops.TrueDivide", "ops.Divide")


def simplify(graph: Graph) -> None:
    """Drop what only training needs, and fold every scale, shift and pad that can be folded."""
    for node in list(graph.nodes):
        _canonicalise(graph, node)
    for node in list(graph.nodes):
        _join_hard_sigmoid(graph, node)
        _join_hard_swish(graph, node)
    fold_batch_norm(graph)
    fold_rescaling(graph)
    fold_padding(graph)


def _canonicalise(graph: Graph, node: Node) -> None:
    """Rewrite one node in its canonical form, with any activation as a node of its own."""
    config = node.config
    is_random = node.kind.startswith("Random") and node.kind != "RandomCrop"
    if node.kind in _TRAINING_ONLY or is_random or node.activation == "linear":
        graph.remove(node)
    elif node.kind == "SeparableConv2D":
        _split_separable(graph, node)
    elif node.kind in _ARITHMETIC_OPS:
        _canonicalise_arithmetic(node)
    elif node.kind in _ACTIVATION_OPS and config.get("axis", -1) == -1:
        _make_activation(node, _ACTIVATION_OPS[node.kind])
    elif node.kind == "ReLU" and not config["negative_slope"] and not config["threshold"]:
        if config["max_value"] in (None, 6):
            _make_activation(node, "relu6" if config["max_value"] else "relu")
    elif node.kind == "ELU" and config["alpha"] == 1:
        _make_activation(node, "elu")
    elif node.kind == "Normalization" and not config["invert"]:
        mean, variance = (np.ravel(node.weights.get(k, config[k])) for k in ("mean", "variance"))
        scale = 1 / np.maximum(np.sqrt(variance), 1e-7)
        make_rescaling(node, scale, -mean * scale)
    elif node.kind == "Reshape":
        pool = graph.producer(node)
        if pool and pool.kind == "GlobalAveragePooling2D" and node.spatial == (1, 1):
            pool.config["keepdims"] = True
            pool.spatial = (1, 1)
            graph.remove(node)

    if node.kind in LINEAR_KINDS and node.config["activation"] != "linear":
        name = f"{node.name}{DERIVED}act"
        activation = node.config["activation"]
        node.config["activation"] = "linear"
        node = graph.insert_after(node.name, name, "Activation", activation=activation)
    if isinstance(node.activation, str):
        node.config["activation"] = _ACTIVATION_ALIASES.get(node.activation, node.activation)


def _make_activation(node: Node, activation: str) -> None:
    node.kind = "Activation"
    node.config = {"activation": activation}
    node.call = None


def _split_separable(graph: Graph, node: Node) -> None:
    """Split a separable convolution into a depthwise and a pointwise one."""
    geometry = ("kernel_size", "strides", "padding", "dilation_rate", "depth_multiplier")
    config: dict[str, Any] = {key: node.config[key] for key in geometry}
    depthwise = graph.insert_before(
        node, "depthwise", "DepthwiseConv2D", **config, use_bias=False, activation="linear"
    )
    depthwise.weights = {"kernel": node.weights.pop("depthwise_kernel")}
    node.weights["kernel"] = node.weights.pop("pointwise_kernel")
    node.kind = "Conv2D"
    node.config = {key: node.config[key] for key in ("filters", "use_bias", "activation")}
    node.config |= dict.fromkeys(("kernel_size", "strides", "dilation_rate"), (1, 1))
    node.config |= {"padding": "valid", "groups": 1}


def _canonicalise_arithmetic(node: Node) -> None:
    """Turn ops such as `x + y` and `x / 255` into the layers that do the same."""
    assert node.call
    operation = node.kind.removeprefix("ops.")
    if len(node.call.args) != 2:
        return
    first, second = node.call.args
    if len(node.inputs) == 2:
        if operation in ("Add", "Multiply"):
            node.kind = operation
            node.call = None
        return
    if operation in ("Add", "Multiply") and isinstance(second, Slot):
        first, second = second, first
    if not isinstance(first, Slot):
        return
    value = np.asarray(second, np.float32)
    if math.prod(value.shape[:-1]) == 1:
        value = value.ravel()
        if operation in ("Add", "Subtract"):
            make_rescaling(node, 1, value if operation == "Add" else -value)
        else:
            make_rescaling(node, value if operation == "Multiply" else 1 / value, 0)


def _join_hard_sigmoid(graph: Graph, node: Node) -> None:
    """Replace `relu6(x + 3) / 6`, which `keras.applications` spells out in three layers."""
    clip = graph.producer(node) if _rescales(node, 1 / 6, 0) else None
    shift = graph.producer(clip) if clip and clip.activation == "relu6" else None
    if clip and shift and _rescales(shift, 1, 3):
        graph.remove(shift)
        graph.remove(clip)
        _make_activation(node, "hard_sigmoid")


def _join_hard_swish(graph: Graph, node: Node) -> None:
    """Replace `x * hard_sigmoid(x)`."""
    if node.kind != "Multiply" or len(node.inputs) != 2:
        return
    for x, gate_name in (node.inputs, node.inputs[::-1]):
        if gate_name == graph.input_name or not graph.sole_consumer(gate_name):
            continue
        gate = graph[gate_name]
        if gate.activation == "hard_sigmoid" and gate.inputs == [x]:
            graph.nodes.remove(gate)
            node.inputs = [x]
            _make_activation(node, "hard_silu")
            return


def _rescales(node: Node, scale: float, offset: float) -> bool:
    if node.kind != "Rescaling":
        return False
    actual_scale, actual_offset = rescaling_of(node)
    return bool(np.allclose(actual_scale, scale) and np.allclose(actual_offset, offset))
