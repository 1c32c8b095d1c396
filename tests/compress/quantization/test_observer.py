import numpy as np
import pytest

from edgecnn.compress.quantization import observer
from edgecnn.compress.quantization.observer import ActivationObserver, Observation, TensorStats


def naive_error(values, sensitivity, low, high, clipping_weight=1):
    """Clip and round every value, as int8 would, with zero on a level."""
    step = (high - low) / 255
    clipped = values.clip(low, high)
    rounding = np.round(clipped / step) * step - clipped
    squares = rounding**2 + clipping_weight * (values - clipped) ** 2
    return squares.mean(axis=0) @ sensitivity


@pytest.mark.parametrize("after_relu", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_mse_range_is_as_good_as_a_naive_search_finds(seed, after_relu):
    rng = np.random.default_rng(seed)
    # The widest channel hardly matters to the logits, so it pays to clip it.
    values = (rng.laplace(0.5, 1, (1000, 3)) * [1, 2, 30]).astype(np.float32)
    sensitivity = np.array([1, 0.5, 1e-6], np.float32)
    if after_relu:
        values = values.clip(0)
    stats = TensorStats.of(Observation(values, values.min(0), values.max(0)), sensitivity)

    def cost(low, high):
        return naive_error(values, sensitivity, low, high, observer._CLIPPING_WEIGHT)

    fractions = np.linspace(0.02, 1, 40)
    least = min(cost(values.min() * a, values.max() * b) for a in fractions for b in fractions)
    assert cost(*stats.mse_range()) < 1.1 * least < 0.5 * cost(*stats.min_max_range())
    for int8_range in (stats.mse_range(), stats.min_max_range()):
        expected = naive_error(values, sensitivity, *int8_range)
        assert stats.error(int8_range) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("with_replacement", [False, True])
def test_the_observer_samples_every_batch_and_misses_no_extreme(with_replacement):
    batches = np.random.default_rng(0).normal(size=(5, 2, 8, 8, 3)).astype(np.float32)
    collector = ActivationObserver(10, values_per_tensor=150, with_replacement=with_replacement)
    for batch in batches:
        collector.record("x", batch, batch_size=2)

    observation = collector.observations()["x"]
    np.testing.assert_array_equal(observation.low, batches.min(axis=(0, 1, 2, 3)))
    np.testing.assert_array_equal(observation.high, batches.max(axis=(0, 1, 2, 3)))
    assert observation.values.size == pytest.approx(150, rel=0.15)
    for sample, batch in zip(np.split(observation.values, 5), batches, strict=True):
        assert {*map(tuple, sample)} <= {*map(tuple, batch.reshape(-1, 3))}
