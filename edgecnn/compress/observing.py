"""The values that each tensor takes on the calibration photos."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from edgecnn.compress.stepping import Stepper, photos_in_memory
from edgecnn.data.samples import Samples
from edgecnn.models.graph import Array, Graph
from edgecnn.progress import working

_VALUES_PER_TENSOR = 600_000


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


def observe(graph: Graph, tensors: Collection[str], photos: Samples) -> dict[str, Observation]:
    rng = np.random.default_rng(0)
    stepper, parts = Stepper(graph), defaultdict(list)
    with working("Calibrating", len(photos)) as advance:
        for pixels in photos.batches(photos_in_memory(graph, 24)):
            # oneDNN crawls on a batch of one.
            stepper.start(pixels if len(pixels) > 1 else np.concatenate([pixels, pixels]))
            for node in graph.nodes:
                stepper.step(node)
                if node.name in tensors:
                    values = stepper.value(node.name)
                    rows = values.reshape(-1, values.shape[-1])
                    count = _VALUES_PER_TENSOR * len(pixels) // len(photos) // rows.shape[1] + 1
                    drawn = rng.choice(len(rows), min(count, len(rows)), replace=False)
                    parts[node.name].append((rows[drawn], *_extremes(rows)))
            advance(len(pixels))
    observations = {}
    for name, found in parts.items():
        draws, lows, highs = zip(*found, strict=True)
        observations[name] = Observation(np.concatenate(draws), np.min(lows, 0), np.max(highs, 0))
    return observations


def _extremes(rows: Array) -> tuple[Array, Array]:
    # NumPy reduces long rows several times faster than short ones.
    channels = rows.shape[1]
    wide = rows.reshape(-1, np.gcd(len(rows), 32) * channels)
    return wide.min(0).reshape(-1, channels).min(0), wide.max(0).reshape(-1, channels).max(0)
