"""Dependency analysis for structured pruning: find the coupled channels, and remove them.

Every channel of every tensor gets an id. A convolution or dense layer makes new ones, most
layers pass theirs on, an add or a multiply merges them, and a concatenation joins the lists.
Attention mixes its channels, so all that it reads and writes are kept.
"""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from edgecnn.compress.quantization.lowering import POOLING_AND_PADDING
from edgecnn.graph.fold import make_rescaling, rescaling_of
from edgecnn.graph.graph import Graph, Node
from edgecnn.graph.kernels import output_count
from edgecnn.graph.position_layers import TABLE_LAYERS
from edgecnn.runtime.errors import InputError

_CHANNELWISE = (
    *POOLING_AND_PADDING,
    "Rescaling",
    "LeakyReLU",
    "ELU",
    "ReLU",
    "Resizing",
    "Dropout",
)
_ELEMENTWISE = ("Add", "Average", "Maximum", "Minimum", "Multiply", "Subtract")
_MIXING_ACTIVATIONS = ("softmax", "log_softmax", "sparsemax", "glu")
_ATTENTION_KINDS = (
    "LayerNormalization",
    "UnitNormalization",
    "Permute",
    "ops.Matmul",
    *TABLE_LAYERS,
)


@dataclass(frozen=True)
class ChannelMap:
    """An id for every channel of every tensor. Channels with one id can only go together."""

    ids: dict[str, list[int]]  # for each tensor, in channel order
    # Ids that the same layers make. Each group may lose any but all of its ids.
    groups: list[list[int]]

    def kept(self, tensor: str, removed: Collection[int]) -> list[int]:
        """Return the positions in the tensor's channel axis whose ids are not removed."""
        return [position for position, id_ in enumerate(self.ids[tensor]) if id_ not in removed]


def map_channels(graph: Graph) -> ChannelMap:
    """Trace the channels through the graph. Raise `InputError` at a layer that is not known."""
    coupled = DisjointSet()

    def new_ids(count: int) -> list[int]:
        ids = list(range(len(coupled), len(coupled) + count))
        for id_ in ids:
            coupled.add(id_)
        return ids

    ids = {graph.input_name: new_ids(graph.input_shape[-1])}
    protected = set(ids[graph.input_name])
    for node in graph.nodes:
        inputs = [ids[name] for name in node.inputs]
        if _keeps_all_channels(graph, node):
            ids[node.name] = new_ids(node.channels or len(inputs[0]))
            protected.update(ids[node.name], *inputs)
        elif _makes_channels(node):
            ids[node.name] = new_ids(output_count(node))
        else:
            ids[node.name] = _pass_ids_on(graph, node, inputs, coupled)
    for output in graph.outputs.values():
        protected.update(ids[output])

    # From here on, one id stands for each set of coupled channels.
    ids = {name: [coupled[id_] for id_ in tensor_ids] for name, tensor_ids in ids.items()}
    return ChannelMap(ids, _prunable_groups(graph, ids, {coupled[id_] for id_ in protected}))


def remove_channels(graph: Graph, channels: ChannelMap, removed: Collection[int]) -> Graph:
    """Return a smaller, dense graph. Its outputs are the same if those channels were zero."""
    smaller = graph.copy()
    for node in smaller.nodes:
        if _keeps_all_channels(graph, node):
            continue
        inputs = channels.kept(node.inputs[0], removed)
        outputs = channels.kept(node.name, removed)
        weights = node.weights
        if "kernel" in weights:
            weights["kernel"] = weights["kernel"][..., inputs, :]
        for name in weights.keys() - {"kernel"}:
            weights[name] = weights[name][outputs]
        if _makes_channels(node):
            weights["kernel"] = np.ascontiguousarray(weights["kernel"][..., outputs])
            node.config["units" if node.kind == "Dense" else "filters"] = len(outputs)
        elif node.kind == "Rescaling":
            make_rescaling(node, *(x[outputs] if len(x) > 1 else x for x in rescaling_of(node)))
        elif node.kind == "Reshape":
            node.config["target_shape"] = (*node.spatial, len(outputs))
    return smaller


def _pass_ids_on(
    graph: Graph, node: Node, inputs: list[list[int]], coupled: DisjointSet
) -> list[int]:
    """Return the ids of a node that makes no channels, and couple those that it combines."""
    if node.kind == "DepthwiseConv2D":
        multiplier = node.weights["kernel"].shape[-1]
        return [id_ for id_ in inputs[0] for _ in range(multiplier)]
    if node.kind == "Concatenate" and node.config["axis"] in (-1, len(node.spatial) + 1):
        return list(itertools.chain(*inputs))
    if node.kind in (*_ELEMENTWISE, "Concatenate"):
        widest = max(inputs, key=len)
        for input_ids in inputs:
            if len(input_ids) == len(widest):  # the others are broadcast
                for pair in zip(input_ids, widest, strict=True):
                    coupled.merge(*pair)
        return widest
    if node.kind in ("Flatten", "Reshape"):
        # Channels come last, so after a flatten channel c is at c, c + C, c + 2C and so on.
        return inputs[0] * (1 if node.spatial else _positions_read(graph, node))
    if _is_channelwise(node):
        return inputs[0]
    raise _unsupported_layer_error(node)


def _prunable_groups(
    graph: Graph, ids: dict[str, list[int]], protected: set[int]
) -> list[list[int]]:
    """Group the ids that may go by the layers that make them."""
    producers: dict[int, list[str]] = {}
    for node in filter(_makes_channels, graph.nodes):
        for id_ in ids[node.name]:
            producers.setdefault(id_, []).append(node.name)
    groups: dict[tuple[str, ...], list[int]] = {}
    for id_, names in producers.items():
        if id_ not in protected:
            groups.setdefault(tuple(names), []).append(id_)
    return list(groups.values())


def _is_channelwise(node: Node) -> bool:
    if node.kind == "BatchNormalization":
        return bool(node.config["axis"] == -1)
    if node.kind == "Activation":
        return node.activation not in _MIXING_ACTIVATIONS
    return node.kind in _CHANNELWISE


def _makes_channels(node: Node) -> bool:
    return node.kind == "Dense" or (node.kind == "Conv2D" and node.config["groups"] == 1)


def _keeps_all_channels(graph: Graph, node: Node) -> bool:
    """Say whether the node mixes channels, so that none that it reads or writes may go."""
    if node.kind == "Reshape":
        return bool(node.spatial) and math.prod(node.spatial) != _positions_read(graph, node)
    is_learned_table = node.kind in ("ops.Add", "ops.Multiply") and len(node.inputs) == 1
    return is_learned_table or node.kind in _ATTENTION_KINDS or node.activation == "softmax"


def _positions_read(graph: Graph, node: Node) -> int:
    [name] = node.inputs
    return math.prod(graph.input_shape[:-1] if name == graph.input_name else graph[name].spatial)


def _unsupported_layer_error(node: Node) -> InputError:
    kind = "grouped Conv2D" if node.kind == "Conv2D" else node.activation or node.kind
    return InputError(
        f"--prune cannot follow channels through layer {node.name!r} ({kind}). "
        "Export without --prune."
    )
