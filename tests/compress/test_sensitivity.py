"""One backward pass must estimate what perturbing each channel in turn measures."""

import keras
import numpy as np
import pytest

from edgecnn.compress.sensitivity import noise_sensitivity, removal_sensitivity
from edgecnn.graph.kernels import scale_outputs
from tests.compress.small_networks import all_pixels, noise_samples, output_of, small_graph

# The estimate is of first order, so the naive version takes a small step and scales its result.
STEP = 0.01


def naive_sensitivity(graph, tensor, pixels, perturbation_of):
    model = graph.build()
    rest = keras.Model(model.get_layer(tensor).output, model.output)
    values = output_of(graph, pixels, tensor)
    perturbation = perturbation_of(values)
    sensitivity = []
    for channel in np.eye(values.shape[-1], dtype=np.float32):
        change = np.asarray(rest(values + STEP * channel * perturbation) - rest(values)) / STEP
        sensitivity.append(change.var(axis=1).mean())  # a shift of all the logits does not count
    return np.array(sensitivity)


@pytest.fixture
def graph():
    """Its first layer's channels differ widely in their influence, and the last has none."""
    graph = small_graph(activation="tanh")  # a ReLU's kink would bias the naive version
    graph["second"].weights["kernel"] *= np.array([[1], [3], [0.3], [9], [0.1], [0]], "f")
    scale_outputs(graph["second"], np.geomspace(0.3, 3, 8, dtype="f"))
    return graph


def test_noise_sensitivity_is_what_adding_noise_to_each_channel_measures(graph):
    photos = noise_samples(800)
    rng = np.random.default_rng(0)
    estimates = noise_sensitivity(graph, ["first", "second"], photos)
    for tensor in ("first", "second"):
        naive = naive_sensitivity(
            graph, tensor, all_pixels(photos), lambda x: rng.normal(size=x.shape).astype("f")
        )
        np.testing.assert_allclose(estimates[tensor], naive, rtol=0.3)


def test_removal_sensitivity_is_what_moving_each_channel_to_its_mean_measures(graph):
    photos = noise_samples(800)
    graph["first"].weights["bias"] += 1  # so that the mean is far from zero
    mean = output_of(graph, all_pixels(photos), "first").mean(axis=(0, 1, 2))
    naive = naive_sensitivity(graph, "first", all_pixels(photos), lambda x: mean - x)
    estimate = removal_sensitivity(graph, {"first": mean}, photos)["first"]
    np.testing.assert_allclose(estimate, naive, rtol=0.3)
