"""Apply a width multiplier to a network before it is trained."""

from edgecnn.compress.pruning.dependencies import map_channels, remove_channels
from edgecnn.compress.pruning.structured import (
    CHANNEL_MULTIPLE,
    max_prunable_fraction,
    prune_channels,
)
from edgecnn.data.samples import Samples
from edgecnn.graph.graph import Graph
from edgecnn.graph.simplify import simplify


def scale_width(graph: Graph, width: float) -> Graph:
    """Keep this fraction of each layer's channels, the first ones. It suits random weights."""
    if width == 1:
        return graph
    channels = map_channels(graph)
    removed = set()
    for group in channels.groups:
        kept = CHANNEL_MULTIPLE * max(1, round(width * len(group) / CHANNEL_MULTIPLE))
        removed.update(group[kept:])
    return remove_channels(graph, channels, removed)


def prune_to_width(graph: Graph, width: float, train: Samples, seed: int) -> Graph:
    """Prune a pretrained network to about the MACs that `scale_width` would leave."""
    graph = graph.copy()
    simplify(graph)
    fraction = min(1 - width**2, max_prunable_fraction(graph))
    pruned, _ = prune_channels(graph, fraction, train, seed)
    return pruned
