"""A network with fewer channels, before it is trained."""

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
    """Every layer keeps this share of its channels. For weights that know nothing yet."""
    if width == 1:
        return graph
    channels, removed = map_channels(graph), set()
    for group in channels.groups:
        kept = CHANNEL_MULTIPLE * max(1, round(width * len(group) / CHANNEL_MULTIPLE))
        removed.update(group[kept:])
    return remove_channels(graph, channels, removed)


def prune_to_width(probe: LinearProbe, width: float) -> Graph:
    """As much arithmetic as `scale_width` leaves, in the channels that these classes need most."""
    graph = probe.graph.copy()
    kernel, bias, _ = probe.fit_head()
    graph[LOGITS].weights = {"kernel": kernel.astype("f"), "bias": bias.astype("f")}
    simplify(graph)
    fraction = min(1 - width**2, max_prunable_fraction(graph))
    return prune_channels(graph, fraction, probe.train, probe.settings.seed)[0]
