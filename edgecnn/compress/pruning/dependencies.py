"""Which channels must be removed together, and removing them.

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

_EACH_CHANNEL_ALONE = (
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
_OF_ATTENTION = ("LayerNormalization", "UnitNormalization", "Permute", "ops.Matmul", *TABLE_LAYERS)


@dataclass(frozen=True)
class ChannelMap:
    ids: dict[str, list[int]]  # for each tensor, in channel order
    # Ids that the same layers make. Each group may lose any but all of its ids.
    groups: list[list[int]]

    def kept(self, tensor: str, removed: Collection[int]) -> list[int]:
        """Positions in the tensor's channel axis."""
        return [position for position, id_ in enumerate(self.ids[tensor]) if id_ not in removed]


def map_channels(graph: Graph) -> ChannelMap:
    fresh = itertools.count()
    ids = {graph.input_name: [next(fresh) for _ in range(graph.input_shape[-1])]}
    same, protected = DisjointSet(ids[graph.input_name]), set(ids[graph.input_name])
    for node in graph.nodes:
        inputs = [ids[name] for name in node.inputs]
        if (pins := _pins_channels(graph, node)) or _makes_channels(node):
            count = (node.channels or len(inputs[0])) if pins else output_count(node)
            ids[node.name] = [next(fresh) for _ in range(count)]
            for id_ in ids[node.name]:
                same.add(id_)
            if pins:
                protected.update(ids[node.name], *inputs)
        elif node.kind == "DepthwiseConv2D":
            ids[node.name] = np.repeat(inputs[0], node.weights["kernel"].shape[-1]).tolist()
        elif node.kind == "BatchNormalization" and node.config["axis"] == -1:
            ids[node.name] = inputs[0]
        elif node.kind == "Concatenate" and node.config["axis"] in (-1, len(node.spatial) + 1):
            ids[node.name] = list(itertools.chain(*inputs))
        elif node.kind in (*_ELEMENTWISE, "Concatenate"):
            ids[node.name] = max(inputs, key=len)
            for other in inputs:
                if len(other) == len(ids[node.name]):
                    for pair in zip(other, ids[node.name], strict=True):
                        same.merge(*pair)
        elif node.kind in ("Flatten", "Reshape"):
            # Channels come last, so after a flatten channel c is at c, c + C, c + 2C and so on.
            ids[node.name] = inputs[0] * (1 if node.spatial else _positions_read(graph, node))
        elif node.kind in _EACH_CHANNEL_ALONE or (
            node.kind == "Activation" and node.activation not in _MIXING_ACTIVATIONS
        ):
            ids[node.name] = inputs[0]
        else:
            raise _refusal(node)

    for output in graph.outputs.values():
        protected.update(ids[output])
    protected = {same[id_] for id_ in protected}
    ids = {name: [same[id_] for id_ in own] for name, own in ids.items()}
    makers: dict[int, list[str]] = {}
    for node in filter(_makes_channels, graph.nodes):
        for id_ in ids[node.name]:
            makers.setdefault(id_, []).append(node.name)
    groups: dict[tuple[str, ...], list[int]] = {}
    for id_, names in makers.items():
        if id_ not in protected:
            groups.setdefault(tuple(names), []).append(id_)
    return ChannelMap(ids, list(groups.values()))


def remove_channels(graph: Graph, channels: ChannelMap, removed: Collection[int]) -> Graph:
    """A smaller, dense graph. Its outputs are the same if those channels were zero."""
    smaller = graph.copy()
    for node in smaller.nodes:
        if _pins_channels(graph, node):
            continue
        inputs, outputs = channels.kept(node.inputs[0], removed), channels.kept(node.name, removed)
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


def _makes_channels(node: Node) -> bool:
    return node.kind == "Dense" or (node.kind == "Conv2D" and node.config["groups"] == 1)


def _pins_channels(graph: Graph, node: Node) -> bool:
    if node.kind == "Reshape":
        return bool(node.spatial) and math.prod(node.spatial) != _positions_read(graph, node)
    is_learned_table = node.kind in ("ops.Add", "ops.Multiply") and len(node.inputs) == 1
    return is_learned_table or node.kind in _OF_ATTENTION or node.activation == "softmax"


def _positions_read(graph: Graph, node: Node) -> int:
    [name] = node.inputs
    return math.prod(graph.input_shape[:-1] if name == graph.input_name else graph[name].spatial)


def _refusal(node: Node) -> InputError:
    kind = "grouped Conv2D" if node.kind == "Conv2D" else node.activation or node.kind
    return InputError(
        f"--prune cannot follow channels through layer {node.name!r} ({kind}). "
        "Export without --prune."
    )
