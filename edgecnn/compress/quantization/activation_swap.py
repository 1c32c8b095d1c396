"""Replace the swishes that int8 harms most with ReLUs, which fuse and can be equalized."""

from collections.abc import Mapping

import numpy as np

from edgecnn.compress.quantization.calibration import observe_activations
from edgecnn.compress.quantization.tensors import layer_name
from edgecnn.compress.reconstruction import reconstruct_layers, refit_layer
from edgecnn.data.samples import Samples
from edgecnn.graph.graph import LINEAR_KINDS, Array, Graph, Node, as_function
from edgecnn.graph.kernels import add_bias, scale_outputs

_SWISHES = ("silu", "hard_silu")
_MAX_SWAPS = 3
_KNEE_QUANTILES = np.linspace(0, 0.95, 20)  # of a channel's values


def swappable_swishes(graph: Graph) -> list[Node]:
    """List the SiLU and hard-swish nodes that directly follow a convolution or dense layer."""
    swishes = []
    for node in graph.of_kind("Activation"):
        layer = graph.producer(node)
        if node.activation in _SWISHES and layer and layer.kind in LINEAR_KINDS:
            swishes.append(node)
    return swishes


def worst_swishes(graph: Graph, layer_errors: Mapping[str, float], min_error: float) -> list[Node]:
    """Pick the few swishes with the largest errors. `layer_errors` is keyed by `layer_name`."""

    def error(swish: Node) -> float:
        return layer_errors.get(layer_name(graph, swish.name), 0)

    worst = sorted(swappable_swishes(graph), key=error, reverse=True)[:_MAX_SWAPS]
    return [swish for swish in worst if error(swish) >= min_error]


def replace_with_relus(graph: Graph, swishes: list[Node], photos: Samples) -> Graph:
    """Return a copy with a fitted ReLU for each swish. It is close, but needs fine-tuning."""
    swapped = graph.copy()
    feeding_layers = {swish.inputs[0] for swish in swishes}
    observations = observe_activations(graph, feeding_layers, photos)
    for swish in swishes:
        inputs = observations[swish.inputs[0]].values
        slope, knee = fit_relu(inputs, np.asarray(as_function(swish)([inputs])))
        layer = swapped[swish.inputs[0]]
        add_bias(layer, -knee)
        scale_outputs(layer, slope)
        swapped[swish.name].config["activation"] = "relu"

    def refit_other_layers(layer: Node, inputs: Array, residual: Array) -> None:
        if layer.name not in feeding_layers:
            refit_layer(layer, inputs, residual)

    reconstruct_layers(swapped, graph, photos, refit_other_layers)
    return swapped


def fit_relu(x: Array, targets: Array) -> tuple[Array, Array]:
    """Fit relu(slope * (x - knee)) to `targets`, up to a constant, by least squares.

    Both are (samples, channels), and the slopes and knees are (channels,). The knee is fitted
    because a channel that stays near zero sees a swish as a gentle slope, which a ReLU with its
    knee at zero would cut in half.
    """
    targets = targets - targets.mean(axis=0)
    best_explained, slopes, knees = np.zeros((3, x.shape[1]), np.float32)
    for sign in (1, -1):
        for knee in sign * np.quantile(sign * x, _KNEE_QUANTILES, axis=0).astype(np.float32):
            ramp = np.maximum(sign * (x - knee), 0)
            covariance = (ramp * targets).mean(axis=0)
            slope = np.maximum(covariance, 0) / (ramp.var(axis=0) + 1e-12)
            explained_variance = slope * covariance
            better = explained_variance > best_explained
            best_explained[better] = explained_variance[better]
            slopes[better] = sign * slope[better]
            knees[better] = knee[better]
    return slopes, knees
