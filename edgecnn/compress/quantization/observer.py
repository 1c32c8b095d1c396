"""Observe activations on the calibration photos, and choose int8 ranges from what was seen.

The graph, float .tflite and ONNX routes all collect activations with `ActivationObserver`.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float32]
Range: TypeAlias = tuple[float, float]  # the lowest and highest value that int8 can hold
TensorId = TypeVar("TensorId", bound=Hashable)

SIGMOID_RANGE = (-7.0, 7.0)  # outside it, a sigmoid's output no longer changes by an int8 step

# A clipped value is wrong in one direction, and is usually a feature that matters, so it does
# more harm than rounding noise of the same size.
_CLIPPING_WEIGHT = 8
_HISTOGRAM_BINS = 4096
# The range search tries these fractions of each end of the observed range.
_RANGE_FRACTIONS = np.geomspace(1, 1 / 200, 80)
_OUTPUT_HEADROOM = 1.25


@dataclass(frozen=True)
class Observation:
    """A random sample of one tensor's values, with the exact extremes of each channel."""

    values: Array  # (sampled positions, channels)
    low: Array  # (channels,), over every position
    high: Array

    @property
    def extent(self) -> Range:
        """The range of the whole tensor, widened to include zero as an int8 range must."""
        return min(0.0, float(self.low.min())), max(0.0, float(self.high.max()))

    def clipped(self, low: float, high: float) -> "Observation":
        return Observation(*(x.clip(low, high) for x in (self.values, self.low, self.high)))

    def scaled(self, gain: Array) -> "Observation":
        return Observation(self.values * gain, self.low * gain, self.high * gain)


class ActivationObserver(Generic[TensorId]):
    """Collects an `Observation` of each tensor while a model runs on `photo_count` photos.

    About `values_per_tensor` values of each are kept, spread evenly over the photos. They are
    drawn with a fixed seed, so the same calls give the same sample.
    """

    def __init__(self, photo_count: int, values_per_tensor: int, *, with_replacement: bool) -> None:
        self._photo_count = photo_count
        self._values_per_tensor = values_per_tensor
        self._with_replacement = with_replacement
        self._rng = np.random.default_rng(0)
        self._batches: dict[TensorId, list[Observation]] = defaultdict(list)

    def record(self, tensor: TensorId, values: Array, batch_size: int = 1) -> None:
        """Add the tensor's values, shaped (..., channels), for one batch of photos."""
        channels = values.shape[-1]
        rows = values.reshape(-1, channels)
        count = self._values_per_tensor * batch_size // self._photo_count // channels + 1
        if not self._with_replacement:
            count = min(count, len(rows))
        sampled = self._rng.choice(len(rows), count, replace=self._with_replacement)
        self._batches[tensor].append(Observation(rows[sampled], *_channel_extremes(rows)))

    def observations(self) -> dict[TensorId, Observation]:
        """Join each tensor's batches into one observation."""
        return {
            tensor: Observation(
                values=np.concatenate([batch.values for batch in batches]),
                low=np.min([batch.low for batch in batches], axis=0),
                high=np.max([batch.high for batch in batches], axis=0),
            )
            for tensor, batches in self._batches.items()
        }


@dataclass(frozen=True)
class TensorStats:
    """One tensor's values and their effect on the logits, from which its range is chosen."""

    observation: Observation  # clipped to where the activation that reads it saturates
    sensitivity: Array  # (channels,): the logits' mean squared change for noise of variance 1
    unclipped_extent: Range

    @classmethod
    def of(
        cls, observation: Observation, sensitivity: Array, saturation: Range | None = None
    ) -> "TensorStats":
        """Build the statistics. Values outside `saturation` need no room in the int8 range."""
        clipped = observation.clipped(*saturation) if saturation else observation
        return cls(clipped, sensitivity, observation.extent)

    def scaled(self, gain: Array) -> "TensorStats":
        """Return the statistics of this tensor with each channel multiplied by its `gain`."""
        return TensorStats.of(self.observation.scaled(gain), self.sensitivity / gain**2)

    def min_max_range(self) -> Range:
        """Return the range that clips nothing that was observed (min-max calibration)."""
        return self.unclipped_extent

    def mse_range(self) -> Range:
        """Search a grid for the range with the least weighted squared error (MSE calibration)."""
        lows, highs = (end * _RANGE_FRACTIONS for end in self.observation.extent)
        errors = self._error_grid(lows, highs, _CLIPPING_WEIGHT)
        best_low, best_high = np.unravel_index(errors.argmin(), errors.shape)
        return float(lows[best_low]), float(highs[best_high])

    def output_range(self) -> Range:
        """Return a range with headroom, since clipped logits tie and new photos reach further."""
        low, high = self.observation.extent
        return _OUTPUT_HEADROOM * low, _OUTPUT_HEADROOM * high

    def error(self, int8_range: Range) -> float:
        """Estimate the logits' mean squared change if this tensor alone were quantized."""
        low, high = int8_range
        return float(self._error_grid(np.array([low]), np.array([high]), clipping_weight=1)[0, 0])

    def _error_grid(
        self, lows: NDArray[np.float64], highs: NDArray[np.float64], clipping_weight: float
    ) -> NDArray[np.float64]:
        """Estimate the error of every pair of ends, as (lows, highs), from a weighted histogram."""
        values = self.observation.values
        weights = (values != 0) * (self.sensitivity / len(values))  # zero is exact in int8
        low = float(values.min())
        high = float(values.max())
        top_edge = high + 1e-3 * max(high - low, abs(high)) + 1e-6  # a constant needs a width too
        mass, edges = np.histogram(values, _HISTOGRAM_BINS, (low, top_edge), weights=weights)
        centres = (edges[:-1] + edges[1:]) / 2
        clipped_below = np.maximum(lows[:, np.newaxis] - centres, 0) ** 2 @ mass
        clipped_above = np.maximum(centres - highs[:, np.newaxis], 0) ** 2 @ mass
        clipping_error = clipped_below[:, np.newaxis] + clipped_above
        step = (highs - lows[:, np.newaxis]) / 255
        rounding_error = mass.sum() * step**2 / 12  # the variance of uniform noise
        return np.asarray(rounding_error + clipping_weight * clipping_error)


RangeMethod: TypeAlias = Callable[[TensorStats], Range]  # `min_max_range` or `mse_range`


def shared_range(ranges: Iterable[Range]) -> Range:
    """Return the narrowest range that holds all of `ranges`, and zero."""
    ends = [0.0, *(end for int8_range in ranges for end in int8_range)]
    # A dead tensor would get a scale so small that XNNPACK refuses the file.
    return (min(ends), max(ends)) if max(ends) - min(ends) > 1e-6 else (0.0, 1.0)


def _channel_extremes(rows: Array) -> tuple[Array, Array]:
    # NumPy reduces long rows several times faster than short ones.
    channels = rows.shape[1]
    wide = rows.reshape(-1, np.gcd(len(rows), 32) * channels)
    return wide.min(0).reshape(-1, channels).min(0), wide.max(0).reshape(-1, channels).max(0)
