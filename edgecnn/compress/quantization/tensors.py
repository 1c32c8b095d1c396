"""Find which tensors of a lowered graph exist in the int8 file, and which must share a range."""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from edgecnn.compress.quantization.lowering import POOLING_AND_PADDING, RESHAPING
from edgecnn.compress.quantization.observer import Range
from edgecnn.graph.fold import rescaling_of
from edgecnn.graph.graph import LINEAR_KINDS, Graph, Node
from edgecnn.graph.names import DERIVED

FUSES_A_RELU = (*LINEAR_KINDS, "Add", "Multiply", "Rescaling")
# TFLite runs these only if inputs and output have the same scale and zero point.
_RANGE_KEEPING_KINDS = {*POOLING_AND_PADDING, *RESHAPING, "Concatenate", "Permute"} - {
    "GlobalAveragePooling2D"
}


def stored_tensors(graph: Graph) -> list[str]:
    """List the tensors that the int8 file stores: all but those between an op and a fused ReLU."""
    return [node.name for node in graph.nodes if not _has_fused_relu(graph, node)]


def computed_tensors(graph: Graph) -> list[str]:
    """List the stored tensors that hold new values, and so add new rounding errors."""
    return [name for name in stored_tensors(graph) if graph[name].kind not in _RANGE_KEEPING_KINDS]


def range_groups(graph: Graph) -> list[set[str]]:
    """Group the input and the stored tensors into the sets that must share one range."""
    groups = DisjointSet([graph.input_name, *stored_tensors(graph)])
    for node in graph.of_kind(*_RANGE_KEEPING_KINDS):
        for name in node.inputs:
            groups.merge(node.name, name)
    subsets: list[set[str]] = groups.subsets()
    return subsets


def fixed_ranges(graph: Graph) -> dict[str, Range]:
    """Return the ranges that calibration may not change: those of probabilities and of pixels.

    A dark calibration set must not clip bright pixels.
    """
    # For the input and each rescaling of it: what black and white become, as (2, channels).
    pixels = {graph.input_name: np.array([[0.0], [255.0]])}
    fixed = {}
    for node in graph.nodes:
        ends = pixels.get(node.inputs[0])
        if node.activation in ("sigmoid", "softmax"):
            fixed[node.name] = (0.0, 255 / 256)  # TFLite's rule
        elif ends is not None and node.kind == "Rescaling":
            scale, offset = rescaling_of(node)
            pixels[node.name] = ends * scale + offset
        elif ends is not None and _is_per_channel_rescaling(node):
            pixels[node.name] = ends * node.weights["kernel"].ravel() + node.weights.get("bias", 0)
    return fixed | {name: (float(x.min()), float(x.max())) for name, x in pixels.items()}


def layer_name(graph: Graph, tensor: str) -> str:
    """Name the user's layer that a tensor came from. An activation goes by the layer before it."""
    name = tensor.partition(DERIVED)[0]
    node = next((node for node in graph.nodes if node.name == name), None)
    if node and node.kind == "Activation" and node.inputs[0] != graph.input_name:
        return node.inputs[0].partition(DERIVED)[0]
    return name


def _has_fused_relu(graph: Graph, node: Node) -> bool:
    reader = graph.sole_consumer(node.name) if node.kind in FUSES_A_RELU else None
    return reader is not None and reader.activation in ("relu", "relu6")


def _is_per_channel_rescaling(node: Node) -> bool:
    if node.kind != "DepthwiseConv2D":
        return False
    height, width, _, multiplier = node.weights["kernel"].shape
    return bool(height == width == multiplier == 1)
