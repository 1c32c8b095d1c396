"""Remove the channels that matter least for what they cost, and recover what they gave."""

import math
from collections import Counter
from collections.abc import Collection

import numpy as np

from edgecnn.compress.pruning.dependencies import ChannelMap, map_channels, remove_channels
from edgecnn.compress.reconstruction import reconstruct_layers, refit_layer
from edgecnn.compress.sensitivity import removal_sensitivity
from edgecnn.data.samples import Indices, Samples
from edgecnn.graph.graph import LINEAR_KINDS, Graph
from edgecnn.runtime.errors import InputError
from edgecnn.training.inference import channel_moments

# XNNPACK's kernels work on 8 or 16 channels at a time, so a narrower remainder saves nothing.
CHANNEL_MULTIPLE = 8
# Importance is measured again after each round, since what remains takes over from what went.
_ROUNDS = 3
_PHOTOS_FOR_IMPORTANCE = 320


def max_prunable_fraction(graph: Graph) -> float:
    channels = map_channels(graph)
    everything = {id_ for group in channels.groups for id_ in group[CHANNEL_MULTIPLE:]}
    return 1 - remove_channels(graph, channels, everything).macs / graph.macs


def check_prunable(graph: Graph, fraction: float) -> None:
    """Refuse now what would be refused after minutes of work."""
    if fraction > (most := max_prunable_fraction(graph)):
        raise InputError(
            f"--prune {fraction:g} is more than this model can lose. With every layer at "
            f"{CHANNEL_MULTIPLE} channels, it would be {math.floor(100 * most) / 100:g}."
        )


def prune_channels(
    graph: Graph, fraction: float, training: Samples, seed: int
) -> tuple[Graph, dict[str, Indices]]:
    """Remove this fraction of the multiply-accumulates. The result wants fine-tuning.

    Also gives, for each tensor, the original's channels that are still there.
    """
    original, pruned = graph, graph
    survivors = {name: np.arange(len(ids)) for name, ids in map_channels(graph).ids.items()}
    for round_ in range(1, _ROUNDS + 1):
        photos = training.balanced_sample(_PHOTOS_FOR_IMPORTANCE, seed + round_)
        channels = map_channels(pruned)
        budget = original.macs * (1 - fraction) ** (round_ / _ROUNDS)
        removed = choose_channels(pruned, channels, _importance(pruned, channels, photos), budget)
        pruned = remove_channels(pruned, channels, removed)
        survivors = {name: kept[channels.kept(name, removed)] for name, kept in survivors.items()}
        reconstruct_layers(pruned, original, photos, refit_layer, survivors)
    return pruned, survivors


def choose_channels(
    graph: Graph, channels: ChannelMap, importance: dict[int, float], macs_budget: float
) -> set[int]:
    """Take blocks of channels, cheapest in importance for each MAC saved first."""
    queues = [sorted(group, key=importance.__getitem__) for group in channels.groups]
    costs = _Costs(graph, channels)
    removed: set[int] = set()
    while costs.macs > macs_budget:
        blocks = [
            (queue, queue[: len(queue) % CHANNEL_MULTIPLE or CHANNEL_MULTIPLE])
            for queue in queues
            if len(queue) > CHANNEL_MULTIPLE
        ]
        if not blocks:
            break
        queue, block = min(
            blocks, key=lambda pair: sum(importance[id_] for id_ in pair[1]) / costs.saving(pair[1])
        )
        del queue[: len(block)]
        costs.remove(block)
        removed.update(block)
    return removed


def _importance(graph: Graph, channels: ChannelMap, photos: Samples) -> dict[int, float]:
    read = sorted(
        {node.inputs[0] for node in graph.of_kind("Conv2D", "Dense")} - {graph.input_name}
    )
    model = graph.build()
    moments = channel_moments(
        model, [model.get_layer(name).output for name in read], photos.balanced_sample(64, 0)
    )
    means = {name: mean for name, (mean, _) in zip(read, moments, strict=True)}
    importance = dict.fromkeys((id_ for ids in channels.ids.values() for id_ in ids), 0.0)
    for name, sensitivity in removal_sensitivity(graph, means, photos).items():
        for id_, value in zip(channels.ids[name], sensitivity.tolist(), strict=True):
            importance[id_] += value
    return importance


class _Costs:
    """Each layer's MACs are a constant times its input and output widths."""

    def __init__(self, graph: Graph, channels: ChannelMap) -> None:
        layers = graph.of_kind(*LINEAR_KINDS)
        self._widths = np.ones((2, len(layers)))
        self._fixed = graph.macs - sum(layer.macs for layer in layers)  # attention's
        self._uses: dict[int, Counter[tuple[int, int]]] = {}
        for number, layer in enumerate(layers):
            sides = [layer.name] if layer.kind == "DepthwiseConv2D" else [layer.name, *layer.inputs]
            for side, tensor in enumerate(sides):
                self._widths[side, number] = len(channels.ids[tensor])
                for id_ in channels.ids[tensor]:
                    self._uses.setdefault(id_, Counter())[side, number] += 1
        self._constants = np.array([layer.macs for layer in layers]) / self._widths.prod(axis=0)

    @property
    def macs(self) -> float:
        return self._macs_at(self._widths)

    def saving(self, block: Collection[int]) -> float:
        return self.macs - self._macs_at(self._without(block))

    def remove(self, block: Collection[int]) -> None:
        self._widths = self._without(block)

    def _macs_at(self, widths: np.ndarray) -> float:
        return self._fixed + float(self._constants @ widths.prod(axis=0))

    def _without(self, block: Collection[int]) -> np.ndarray:
        widths = self._widths.copy()
        for id_ in block:
            for place, count in self._uses[id_].items():
                widths[place] -= count
        return widths
