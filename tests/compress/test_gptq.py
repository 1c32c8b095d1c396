import keras
import numpy as np
import pytest

from edgecnn.compress.gptq import gptq_round, level_rounder, round_to_int8
from edgecnn.graph.graph import Node, as_function
from edgecnn.graph.kernels import kernel_matrix


def correlated_inputs(rng, *shape):
    """Like a network's activations, they share a few directions and are not centred."""
    shared = rng.normal(size=(*shape[:-1], 3)) @ rng.normal(size=(3, shape[-1]))
    return (shared + 0.3 * rng.normal(size=shape) + 1).astype(np.float32)


def naive_gptq(kernel, gram, round_row):
    """Round a row, and solve afresh for the later rows that best make up for it."""
    kernel = kernel.astype(np.float64)
    for row in range(len(kernel)):
        rounded = round_row(row, kernel[row])
        later = slice(row + 1, None)
        compensation = np.linalg.solve(gram[later, later], gram[later, row])
        kernel[later] += np.outer(compensation, kernel[row] - rounded)
        kernel[row] = rounded
    return kernel


@pytest.mark.parametrize("input_count", [5, 150])  # within one block of rows, and over three
def test_rounding_in_blocks_gives_what_solving_for_each_row_does(input_count):
    rng = np.random.default_rng(0)
    inputs = correlated_inputs(rng, 600, input_count).astype(np.float64)
    kernel = rng.normal(size=(input_count, 4)).astype(np.float32)

    def round_row(_, weights):
        return np.round(weights)

    rounded = gptq_round(kernel, inputs.T @ inputs, round_row)
    np.testing.assert_array_equal(rounded, naive_gptq(kernel, inputs.T @ inputs, round_row))
    assert (rounded != np.round(kernel)).any()


def test_the_rounder_picks_the_nearest_level_and_keeps_peaks_and_zeros():
    kernel = np.array([[2.0, 0.3], [0.7, -0.5], [-0.6, 0.2]], np.float32)
    zeros = np.array([[False, False], [False, False], [False, True]])
    round_row = level_rounder(kernel, np.array([-1, -0.2, 0.5, 1]), zeros)
    rounded = [round_row(row, weights) for row, weights in enumerate(kernel)]
    np.testing.assert_allclose(rounded, [[2, 0.25], [1, -0.5], [-0.4, 0]])
    # Feedback from earlier rows may have moved a channel's largest weight.
    np.testing.assert_allclose(round_row(0, np.array([0.1, 0.3])), [2, 0.25])


def output_of(layer, inputs):
    return keras.ops.convert_to_numpy(as_function(layer)([inputs]))


@pytest.mark.parametrize("kind", ["Conv2D", "DepthwiseConv2D"])
def test_int8_rounding_stays_on_the_grid_and_beats_rounding_to_nearest(kind):
    rng = np.random.default_rng(0)
    # Neighbouring pixels are alike, as in a photo.
    inputs = correlated_inputs(rng, 200, 1, 1, 24) + rng.normal(0, 0.1, (200, 5, 5, 24)).astype("f")
    config = {"kernel_size": (3, 3), "strides": (1, 1), "dilation_rate": (1, 1)}
    config |= {"filters": 24} if kind == "Conv2D" else {}
    kernel = rng.normal(size=(3, 3, 24, config.get("filters", 1))).astype(np.float32)
    kernel[0, 0] = 0

    def layer_with(kernel):
        weights = {"kernel": kernel, "bias": np.zeros(24, np.float32)}
        return Node("layer", kind, config, ["input"], weights)

    layer = layer_with(kernel.copy())
    expected = output_of(layer, inputs)
    round_to_int8(layer, inputs, np.zeros_like(expected), keep_zeros=True)

    levels = kernel_matrix(layer) / np.abs(kernel_matrix(layer)).max(axis=0) * 127
    np.testing.assert_allclose(levels, np.round(levels), atol=1e-3)
    assert not layer.weights["kernel"][0, 0].any()

    columns = kernel_matrix(layer_with(kernel))
    step = np.abs(columns).max(axis=0) / 127
    nearest = layer_with((np.round(columns / step) * step).reshape(kernel.shape))
    error, nearest_error = (
        np.mean((output_of(x, inputs) - expected) ** 2) for x in (layer, nearest)
    )
    assert error < nearest_error / 2
