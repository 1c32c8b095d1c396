"""Sparsity and clustering: the file keeps its size and its speed, and compresses better.

tensorflow-model-optimization chooses each layer's zeros and shared values, and
`edgecnn.compress.gptq` moves the weights to them.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from edgecnn.child import Child
from edgecnn.compress.gptq import RowRounder, level_rounder, refit_and_round
from edgecnn.compress.reconstruction import correct_bias, reconstruct_layers
from edgecnn.compress.sensitivity import noise_sensitivity
from edgecnn.data.samples import Samples
from edgecnn.graph.graph import LINEAR_KINDS, Array, Graph, Node
from edgecnn.graph.kernels import kernel_matrix
from edgecnn.progress import working
from edgecnn.runtime.errors import InputError
from edgecnn.training.inference import channel_moments

# Smaller kernels, and depthwise ones, hold a few percent of the weights and are the most fragile.
_FEWEST_WEIGHTS = 1024
_MOST_SPARSITY_IN_A_LAYER = 0.98


def shrinkable(graph: Graph) -> list[Node]:
    return [
        layer
        for layer in graph.of_kind("Conv2D", "Dense")
        if layer.weights["kernel"].size >= _FEWEST_WEIGHTS and layer.config.get("groups", 1) == 1
    ]


def zero_share(graph: Graph) -> float:
    kernels = [layer.weights["kernel"] for layer in graph.of_kind(*LINEAR_KINDS)]
    return sum(int((k == 0).sum()) for k in kernels) / sum(k.size for k in kernels)


def sparsify(graph: Graph, sparsity: float, photos: Samples, tfmot: Child) -> Graph:
    """Zero this share of all kernel weights, taking most from the layers that miss them least."""
    layers = shrinkable(graph)
    wanted = sparsity * sum(layer.weights["kernel"].size for layer in graph.of_kind(*LINEAR_KINDS))
    if wanted > _MOST_SPARSITY_IN_A_LAYER * sum(layer.weights["kernel"].size for layer in layers):
        raise InputError(
            f"--sparsity {sparsity:g} is more than this model allows, since its small and "
            "depthwise layers stay dense. Choose a lower one."
        )
    saliency = _saliency(graph, layers, photos)
    # Each layer's best weights are never candidates, so that no layer is cut through.
    candidates = {
        name: np.sort(np.abs(values), axis=None)[: int(_MOST_SPARSITY_IN_A_LAYER * values.size)]
        for name, values in saliency.items()
    }
    everything = np.concatenate(list(candidates.values()))
    threshold = np.quantile(everything, min(1.0, wanted / len(everything)), method="higher")
    kept = {}
    with working("Choosing weights to zero", len(layers)) as advance:
        for name, values in saliency.items():
            share = int((candidates[name] <= threshold).sum()) / values.size
            kept[name] = tfmot.ask("sparsify", values, share) != 0
            advance(1)

    def rule(layer: Node, _best: Array) -> RowRounder:
        return lambda row, values: values * kept[layer.name][row]

    return _constrained(graph, photos, rule)


def cluster(graph: Graph, count: int, photos: Samples, tfmot: Child, *, keep_zeros: bool) -> Graph:
    """Give each layer `count` values, which all its channels share once int8 has scaled them."""

    def rule(layer: Node, best: Array) -> RowRounder:
        zeros = (kernel_matrix(layer) == 0) & keep_zeros
        columns = best * ~zeros
        levels = tfmot.ask("centroids", columns / (np.abs(columns).max(axis=0) + 1e-30), count)
        levels[0], levels[-1] = -1, 1
        if keep_zeros:
            levels[np.abs(levels).argmin()] = 0
        # On int8's own grid, so that conversion moves no weight.
        return level_rounder(columns, np.round(127 * levels) / 127, zeros)

    return _constrained(graph, photos, rule)


def _saliency(graph: Graph, layers: list[Node], photos: Samples) -> dict[str, Array]:
    """Each weight, scaled so that its square is about what zeroing it does to the logits."""
    model = graph.build()
    inputs = [model.get_layer(layer.name).input for layer in layers]
    moments = channel_moments(model, inputs, photos.balanced_sample(64, 0))
    sensitivity = noise_sensitivity(graph, [layer.name for layer in layers], photos)
    saliency = {}
    for layer, (_, spread) in zip(layers, moments, strict=True):
        # The floors keep the scores of silent channels apart from each other, and from zero.
        own = sensitivity[layer.name]
        weights = layer.weights["kernel"] * (spread[:, np.newaxis] + 1e-3 * spread.mean() + 1e-9)
        scores = weights * np.sqrt(own + 0.05 * own.mean() + 1e-12)
        saliency[layer.name] = scores.reshape(kernel_matrix(layer).shape).astype(np.float32)
    return saliency


def _constrained(graph: Graph, photos: Samples, rule: Callable[[Node, Array], RowRounder]) -> Graph:
    names = {layer.name for layer in shrinkable(graph)}

    def adjust(layer: Node, inputs: Array, shortfall: Array) -> None:
        if layer.name in names:
            refit_and_round(layer, inputs, shortfall, partial(rule, layer))
        else:
            correct_bias(layer, inputs, shortfall)

    result = graph.copy()
    reconstruct_layers(result, graph, photos, adjust)
    return result
