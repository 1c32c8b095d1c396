"""Structured pruning: remove the channels that matter least for the MACs that they cost.

A channel's importance is its first-order effect on the logits. After each round of removals,
layer-wise reconstruction refits the layers that remain.
"""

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
    """Return the largest fraction of the graph's MACs that pruning can remove."""
    channels = map_channels(graph)
    removable = {id_ for group in channels.groups for id_ in group[CHANNEL_MULTIPLE:]}
    return 1 - remove_channels(graph, channels, removable).macs / graph.macs


def check_prunable(graph: Graph, fraction: float) -> None:
    """Raise `InputError` if pruning cannot remove this fraction, before minutes are spent."""
    limit = max_prunable_fraction(graph)
    if fraction > limit:
        raise InputError(
            f"--prune {fraction:g} is more than this model can lose. With every layer at "
            f"{CHANNEL_MULTIPLE} channels, it would be {math.floor(100 * limit) / 100:g}."
        )


def prune_channels(
    graph: Graph, fraction: float, train: Samples, seed: int
) -> tuple[Graph, dict[str, Indices]]:
    """Remove this fraction of the multiply-accumulates. The result needs fine-tuning.

    Return the pruned graph and, for each tensor, the indices of the channels that it kept.
    """
    pruned = graph
    kept_channels = {name: np.arange(len(ids)) for name, ids in map_channels(graph).ids.items()}
    for round_ in range(1, _ROUNDS + 1):
        photos = train.balanced_sample(_PHOTOS_FOR_IMPORTANCE, seed + round_)
        channels = map_channels(pruned)
        macs_budget = graph.macs * (1 - fraction) ** (round_ / _ROUNDS)
        importance = _channel_importance(pruned, channels, photos)
        removed = choose_channels(pruned, channels, importance, macs_budget)
        pruned = remove_channels(pruned, channels, removed)
        kept_channels = {
            name: kept[channels.kept(name, removed)] for name, kept in kept_channels.items()
        }
        reconstruct_layers(pruned, graph, photos, refit_layer, kept_channels)
    return pruned, kept_channels


def choose_channels(
    graph: Graph, channels: ChannelMap, importance: dict[int, float], macs_budget: float
) -> set[int]:
    """Return the channel ids to remove: greedily, the block that loses least for each MAC saved."""
    queues = [sorted(group, key=importance.__getitem__) for group in channels.groups]
    costs = _MacsModel(graph, channels)
    removed: set[int] = set()

    def next_block(queue: list[int]) -> list[int]:
        return queue[: len(queue) % CHANNEL_MULTIPLE or CHANNEL_MULTIPLE]

    def loss_per_mac(queue: list[int]) -> float:
        block = next_block(queue)
        return sum(importance[id_] for id_ in block) / costs.saving(block)

    while costs.macs > macs_budget:
        prunable = [queue for queue in queues if len(queue) > CHANNEL_MULTIPLE]
        if not prunable:
            break
        queue = min(prunable, key=loss_per_mac)
        block = next_block(queue)
        del queue[: len(block)]
        costs.remove(block)
        removed.update(block)
    return removed


def _channel_importance(graph: Graph, channels: ChannelMap, photos: Samples) -> dict[int, float]:
    """Sum each channel id's removal sensitivity over the tensors in which layers read it."""
    tensors = sorted(
        {node.inputs[0] for node in graph.of_kind("Conv2D", "Dense")} - {graph.input_name}
    )
    model = graph.build()
    moments = channel_moments(
        model, [model.get_layer(name).output for name in tensors], photos.balanced_sample(64, 0)
    )
    means = {name: mean for name, (mean, _) in zip(tensors, moments, strict=True)}
    importance = dict.fromkeys((id_ for ids in channels.ids.values() for id_ in ids), 0.0)
    for name, sensitivity in removal_sensitivity(graph, means, photos).items():
        for id_, value in zip(channels.ids[name], sensitivity.tolist(), strict=True):
            importance[id_] += value
    return importance


class _MacsModel:
    """Tracks MACs as channels go. A layer's are a constant times its output and input widths."""

    def __init__(self, graph: Graph, channels: ChannelMap) -> None:
        layers = graph.of_kind(*LINEAR_KINDS)
        self._widths = np.ones((2, len(layers)))  # each layer's output width, and input width
        self._fixed = graph.macs - sum(layer.macs for layer in layers)  # attention's
        # For each channel id, how many channels it makes up at each index of `_widths`.
        self._uses: dict[int, Counter[tuple[int, int]]] = {}
        for number, layer in enumerate(layers):
            inputs = [] if layer.kind == "DepthwiseConv2D" else layer.inputs
            for row, tensor in enumerate([layer.name, *inputs]):
                self._widths[row, number] = len(channels.ids[tensor])
                for id_ in channels.ids[tensor]:
                    self._uses.setdefault(id_, Counter())[row, number] += 1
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
            for index, count in self._uses[id_].items():
                widths[index] -= count
        return widths
