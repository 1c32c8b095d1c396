"""Say a model in few kinds of layer, so that each later step has few to know. Outputs stay."""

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
        _translate(graph, node)
    for node in list(graph.nodes):
        _join_hard_activations(graph, node)
    fold_batch_norm(graph)
    fold_rescaling(graph)
    fold_padding(graph)


def _translate(graph: Graph, node: Node) -> None:
    config = node.config
    is_random = node.kind.startswith("Random") and node.kind != "RandomCrop"
    if node.kind in _TRAINING_ONLY or is_random or node.activation == "linear":
        graph.remove(node)
    elif node.kind == "SeparableConv2D":
        _split_separable(graph, node)
    elif node.kind in _ARITHMETIC_OPS:
        _translate_arithmetic(node)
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
            pool.config["keepdims"], pool.spatial = True, (1, 1)
            graph.remove(node)

    if node.kind in LINEAR_KINDS and node.config["activation"] != "linear":
        name, activation = f"{node.name}{DERIVED}act", node.config["activation"]
        node.config["activation"] = "linear"
        node = graph.insert_after(node.name, name, "Activation", activation=activation)
    if isinstance(node.activation, str):
        node.config["activation"] = _ACTIVATION_ALIASES.get(node.activation, node.activation)


def _make_activation(node: Node, activation: str) -> None:
    node.kind, node.config, node.call = "Activation", {"activation": activation}, None


def _split_separable(graph: Graph, node: Node) -> None:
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


def _translate_arithmetic(node: Node) -> None:
    """`x + y` and `x / 255`, as people write them between layers."""
    assert node.call
    operation = node.kind.removeprefix("ops.")
    if len(node.call.args) != 2:
        return
    first, second = node.call.args
    if len(node.inputs) == 2:
        if operation in ("Add", "Multiply"):
            node.kind, node.call = operation, None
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


def _join_hard_activations(graph: Graph, node: Node) -> None:
    """`keras.applications` spells out hard sigmoid and hard swish, a layer for each step."""
    if _rescales(node, 1 / 6, 0) and (clip := graph.producer(node)) and clip.activation == "relu6":
        shift = graph.producer(clip)
        if shift and _rescales(shift, 1, 3):
            graph.remove(shift)
            graph.remove(clip)
            _make_activation(node, "hard_sigmoid")
    elif node.kind == "Multiply" and len(node.inputs) == 2:
        for x, gate in (node.inputs, node.inputs[::-1]):
            sole = gate != graph.input_name and graph.sole_consumer(gate)
            if sole and graph[gate].activation == "hard_sigmoid" and graph[gate].inputs == [x]:
                graph.nodes.remove(graph[gate])
                node.inputs = [x]
                _make_activation(node, "hard_silu")
                return


def _rescales(node: Node, scale: float, offset: float) -> bool:
    if node.kind != "Rescaling":
        return False
    found_scale, found_offset = rescaling_of(node)
    return bool(np.allclose(found_scale, scale) and np.allclose(found_offset, offset))
