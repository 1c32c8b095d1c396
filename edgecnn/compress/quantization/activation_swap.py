"""Replace the swishes that int8 holds worst by ReLUs, which fuse and can be equalized."""

import numpy as np

from edgecnn.compress.quantization.observing import observe
from edgecnn.compress.quantization.tensors import layer_name
from edgecnn.compress.reconstruction import reconstruct_layers, refit_layer
from edgecnn.data.samples import Samples
from edgecnn.graph.graph import LINEAR_KINDS, Array, Graph, Node, as_function
from edgecnn.graph.kernels import add_bias, scale_outputs

_SWISHES = ("silu", "hard_silu")
_MOST_SWAPS = 3
_KNEES = np.linspace(0, 0.95, 20)  # as quantiles of a channel's values


def worst_swishes(graph: Graph, errors: dict[str, float], least: float = 0) -> list[Node]:
    """Those with an error of at least `least`. `errors` is by the names of `layer_name`."""
    swishes = [
        node
        for node in graph.of_kind("Activation")
        if node.activation in _SWISHES
        and (layer := graph.producer(node))
        and layer.kind in LINEAR_KINDS
    ]
    error = {node: errors.get(layer_name(graph, node.name), 0) for node in swishes}
    worst = sorted(swishes, key=error.__getitem__, reverse=True)[:_MOST_SWAPS]
    return [node for node in worst if error[node] >= least]


def with_relus(graph: Graph, swishes: list[Node], photos: Samples) -> Graph:
    """The result is close to the original, and wants fine-tuning."""
    swapped = graph.copy()
    feeding = {node.inputs[0] for node in swishes}
    seen = observe(graph, feeding, photos)
    for node in swishes:
        values = seen[node.inputs[0]].values
        slope, knee = _nearest_relu(values, np.asarray(as_function(node)([values])))
        layer = swapped[node.inputs[0]]
        add_bias(layer, -knee)
        scale_outputs(layer, slope)
        swapped[node.name].config["activation"] = "relu"

    def adjust(layer: Node, inputs: Array, shortfall: Array) -> None:
        if layer.name not in feeding:
            refit_layer(layer, inputs, shortfall)

    reconstruct_layers(swapped, graph, photos, adjust)
    return swapped


def _nearest_relu(x: Array, wanted: Array) -> tuple[Array, Array]:
    """For each channel, relu(slope * (x - knee)) is `wanted`, but for a constant.

    A channel that stays near zero sees a swish as a gentle slope, which a ReLU with its knee at
    zero would cut in half.
    """
    wanted = wanted - wanted.mean(axis=0)
    best, slopes, knees = np.full((3, x.shape[1]), 0, np.float32)
    for sign in (1, -1):
        for knee in sign * np.quantile(sign * x, _KNEES, axis=0).astype(np.float32):
            ramp = np.maximum(sign * (x - knee), 0)
            covariance = (ramp * wanted).mean(axis=0)
            slope = np.maximum(covariance, 0) / (ramp.var(axis=0) + 1e-12)
            better = slope * covariance > best
            best[better] = (slope * covariance)[better]
            slopes[better], knees[better] = sign * slope[better], knee[better]
    return slopes, knees
