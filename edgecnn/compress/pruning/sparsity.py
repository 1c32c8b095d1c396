"""Unstructured pruning (sparsity) and weight clustering.

The file keeps its size and its speed, and compresses better.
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
_MIN_WEIGHTS = 1024
_MAX_LAYER_SPARSITY = 0.98


def large_layers(graph: Graph) -> list[Node]:
    """Return the layers that are worth making sparse or clustering."""
    return [
        layer
        for layer in graph.of_kind("Conv2D", "Dense")
        if layer.weights["kernel"].size >= _MIN_WEIGHTS and layer.config.get("groups", 1) == 1
    ]


def zero_fraction(graph: Graph) -> float:
    """Return the fraction of all kernel weights that are zero."""
    kernels = [layer.weights["kernel"] for layer in graph.of_kind(*LINEAR_KINDS)]
    return sum(int((k == 0).sum()) for k in kernels) / sum(k.size for k in kernels)


def sparsify(graph: Graph, sparsity: float, photos: Samples, tfmot: Child) -> Graph:
    """Zero this fraction of all kernel weights, under one saliency threshold for all layers."""
    layers = large_layers(graph)
    zero_count = sparsity * _weight_count(graph.of_kind(*LINEAR_KINDS))
    if zero_count > _MAX_LAYER_SPARSITY * _weight_count(layers):
        raise InputError(
            f"--sparsity {sparsity:g} is more than this model allows, since its small and "
            "depthwise layers stay dense. Choose a lower one."
        )
    saliency = _saliency(graph, layers, photos)
    # Each layer's best weights are never candidates, so that no layer loses them all.
    candidates = {
        name: np.sort(np.abs(values), axis=None)[: int(_MAX_LAYER_SPARSITY * values.size)]
        for name, values in saliency.items()
    }
    pooled = np.concatenate(list(candidates.values()))
    threshold = np.quantile(pooled, min(1.0, zero_count / len(pooled)), method="higher")
    masks = {}
    with working("Choosing weights to zero", len(layers)) as advance:
        for name, values in saliency.items():
            layer_sparsity = int((candidates[name] <= threshold).sum()) / values.size
            masks[name] = tfmot.ask("sparsify", values, layer_sparsity) != 0
            advance(1)

    def make_rounder(layer: Node, _kernel: Array) -> RowRounder:
        return lambda row, weights: weights * masks[layer.name][row]

    return _round_large_layers(graph, photos, make_rounder)


def cluster(graph: Graph, count: int, photos: Samples, tfmot: Child, *, keep_zeros: bool) -> Graph:
    """Give each layer `count` values, which all its channels share once int8 has scaled them."""

    def make_rounder(layer: Node, kernel: Array) -> RowRounder:
        zeros = (kernel_matrix(layer) == 0) & keep_zeros
        kernel = kernel * ~zeros
        levels = tfmot.ask("centroids", kernel / (np.abs(kernel).max(axis=0) + 1e-30), count)
        levels[0], levels[-1] = -1, 1
        if keep_zeros:
            levels[np.abs(levels).argmin()] = 0
        # On int8's own grid, so that conversion moves no weight.
        return level_rounder(kernel, np.round(127 * levels) / 127, zeros)

    return _round_large_layers(graph, photos, make_rounder)


def _weight_count(layers: list[Node]) -> int:
    return sum(layer.weights["kernel"].size for layer in layers)


def _saliency(graph: Graph, layers: list[Node], photos: Samples) -> dict[str, Array]:
    """Scale each weight so that its square is about what zeroing it does to the logits."""
    model = graph.build()
    inputs = [model.get_layer(layer.name).input for layer in layers]
    moments = channel_moments(model, inputs, photos.balanced_sample(64, 0))
    sensitivity = noise_sensitivity(graph, [layer.name for layer in layers], photos)
    saliency = {}
    for layer, (_, input_std) in zip(layers, moments, strict=True):
        # The floors keep the scores of silent channels apart from each other, and from zero.
        input_scale = input_std[:, np.newaxis] + 1e-3 * input_std.mean() + 1e-9
        by_channel = sensitivity[layer.name]
        output_scale = np.sqrt(by_channel + 0.05 * by_channel.mean() + 1e-12)
        scores = layer.weights["kernel"] * input_scale * output_scale
        saliency[layer.name] = scores.reshape(kernel_matrix(layer).shape).astype(np.float32)
    return saliency


def _round_large_layers(
    graph: Graph, photos: Samples, make_rounder: Callable[[Node, Array], RowRounder]
) -> Graph:
    """Return a copy whose large layers are rounded with GPTQ. The rest get bias correction."""
    names = {layer.name for layer in large_layers(graph)}

    def update(layer: Node, inputs: Array, residual: Array) -> None:
        if layer.name in names:
            refit_and_round(layer, inputs, residual, partial(make_rounder, layer))
        else:
            correct_bias(layer, inputs, residual)

    result = graph.copy()
    reconstruct_layers(result, graph, photos, update)
    return result
