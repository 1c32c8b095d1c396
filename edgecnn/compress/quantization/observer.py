"""The values that a tensor takes, and what rounding and clipping them would cost."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Range = tuple[float, float]

SIGMOID_RANGE = (-7.0, 7.0)  # outside it, the output no longer changes

# A clipped value is wrong in one direction, and is usually a feature that matters, so it does
# more harm than rounding noise of the same size.
_CLIPPING_WEIGHT = 8
_BINS = 4096
_SHRINKS = np.geomspace(1, 1 / 200, 80)


@dataclass(frozen=True)
class Observation:
    values: Array  # (positions drawn at random, channels)
    low: Array  # of each channel, over every position
    high: Array

    @property
    def extent(self) -> tuple[float, float]:
        """Of the whole tensor. It includes zero, as an int8 range must."""
        return min(0.0, float(self.low.min())), max(0.0, float(self.high.max()))

    def clipped(self, low: float, high: float) -> "Observation":
        return Observation(*(x.clip(low, high) for x in (self.values, self.low, self.high)))

    def scaled(self, gain: Array) -> "Observation":
        return Observation(self.values * gain, self.low * gain, self.high * gain)


@dataclass(frozen=True)
class TensorStats:
    """What is known of one tensor."""

    # Values past the point where their activation saturates have been moved to that point.
    observation: Observation
    sensitivity: Array
    extremes: Range  # as they were seen

    @classmethod
    def of(
        cls, seen: Observation, sensitivity: Array, useful: Range | None = None
    ) -> "TensorStats":
        return cls(seen.clipped(*useful) if useful else seen, sensitivity, seen.extent)

    def scaled(self, gain: Array) -> "TensorStats":
        return TensorStats.of(self.observation.scaled(gain), self.sensitivity / gain**2)

    def full_range(self) -> Range:
        return self.extremes

    def roomy_range(self) -> Range:
        """For logits. A clipped one can tie with another, and new photos reach further."""
        low, high = self.observation.extent
        return 1.25 * low, 1.25 * high

    def best_range(self) -> Range:
        """The one that disturbs the logits least."""
        lows, highs = (end * _SHRINKS for end in self.observation.extent)
        errors = self._errors(lows, highs, _CLIPPING_WEIGHT)
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        return float(lows[low]), float(highs[high])

    def error(self, chosen: Range) -> float:
        """The logits' mean squared change if this tensor alone were quantized."""
        return float(self._errors(np.array(chosen[:1]), np.array(chosen[1:]), 1)[0, 0])

    def _errors(
        self, lows: NDArray[np.float64], highs: NDArray[np.float64], clipping_weight: float
    ) -> NDArray[np.float64]:
        values = self.observation.values
        weights = (values != 0) * (self.sensitivity / len(values))  # zero is exact in int8
        low, high = float(values.min()), float(values.max())
        mass, edges = np.histogram(
            values, _BINS, (low, high + 1e-3 * max(high - low, abs(high)) + 1e-6), weights=weights
        )
        centres = (edges[:-1] + edges[1:]) / 2
        below = np.maximum(lows[:, np.newaxis] - centres, 0) ** 2 @ mass
        above = np.maximum(centres - highs[:, np.newaxis], 0) ** 2 @ mass
        step = (highs - lows[:, np.newaxis]) / 255
        clipping = below[:, np.newaxis] + above
        return np.asarray(mass.sum() * step**2 / 12 + clipping_weight * clipping)


def shared_range(ranges: Iterable[Range]) -> Range:
    ends = [0.0, *(end for own in ranges for end in own)]
    # A dead tensor would get a scale so small that XNNPACK refuses the file.
    return (min(ends), max(ends)) if max(ends) - min(ends) > 1e-6 else (0.0, 1.0)


def extremes(rows: Array) -> tuple[Array, Array]:
    # NumPy reduces long rows several times faster than short ones.
    channels = rows.shape[1]
    wide = rows.reshape(-1, np.gcd(len(rows), 32) * channels)
    return wide.min(0).reshape(-1, channels).min(0), wide.max(0).reshape(-1, channels).max(0)
