"""Apply a width multiplier to a network before it is trained."""

from edgecnn.compress.pruning.dependencies import map_channels, remove_channels
from edgecnn.compress.pruning.structured import (
    CHANNEL_MULTIPLE,
    max_prunable_fraction,
    prune_channels,
)
from edgecnn.graph.graph import Graph
from edgecnn.graph.simplify import simplify
from edgecnn.models.build import LOGITS
from edgecnn.training.linear_probe import LinearProbe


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


def prune_to_width(probe: LinearProbe, width: float) -> Graph:
    """Prune a pretrained network to about the MACs that `scale_width` would leave.

    The linear probe's head shows which channels these classes need most.
    """
    graph = probe.graph.copy()
    kernel, bias, _ = probe.fit_head()
    graph[LOGITS].weights = {"kernel": kernel.astype("f"), "bias": bias.astype("f")}
    simplify(graph)
    fraction = min(1 - width**2, max_prunable_fraction(graph))
    pruned, _ = prune_channels(graph, fraction, probe.train, probe.settings.seed)
    return pruned
