"""Choose each tensor's int8 range, and estimate what its rounding and clipping cost."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgecnn.compress.lowering import Range
from edgecnn.compress.observing import Observation, observe
from edgecnn.compress.sensitivity import noise_sensitivity
from edgecnn.compress.tensors import computed_tensors, fixed_ranges, range_groups, stored_tensors
from edgecnn.data.samples import Samples
from edgecnn.models.graph import Array, Graph
from edgecnn.models.names import DERIVED

# A clipped value is wrong in one direction, and is usually a feature that matters, so it does
# more harm than rounding noise of the same size.
_CLIPPING_WEIGHT = 8
_PHOTOS_FOR_SENSITIVITY = 64
_BINS = 4096
_SHRINKS = np.geomspace(1, 1 / 200, 80)


@dataclass(frozen=True)
class Evidence:
    """What is known of one tensor."""

    # Values past the point where their activation saturates have been moved to that point.
    observation: Observation
    sensitivity: Array
    extremes: Range  # as they were seen

    @classmethod
    def of(cls, seen: Observation, sensitivity: Array, useful: Range | None = None) -> "Evidence":
        return cls(seen.clipped(*useful) if useful else seen, sensitivity, seen.extent)

    def scaled(self, gain: Array) -> "Evidence":
        return Evidence.of(self.observation.scaled(gain), self.sensitivity / gain**2)

    def full_range(self) -> Range:
        return self.extremes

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
            values, _BINS, (low, high + 1e-3 * (high - low) + 1e-6), weights=weights
        )
        centres = (edges[:-1] + edges[1:]) / 2
        below = np.maximum(lows[:, np.newaxis] - centres, 0) ** 2 @ mass
        above = np.maximum(centres - highs[:, np.newaxis], 0) ** 2 @ mass
        step = (highs - lows[:, np.newaxis]) / 255
        clipping = below[:, np.newaxis] + above
        return np.asarray(mass.sum() * step**2 / 12 + clipping_weight * clipping)


def choose_ranges(
    graph: Graph, evidence: dict[str, Evidence], choose: Callable[[Evidence], Range]
) -> dict[str, Range]:
    """A range for the input and every stored tensor. Those that must share one get the widest."""
    own = {name: choose(known) for name, known in evidence.items()}
    # A clipped logit can tie with another, and new photos reach further than these few.
    output = graph.nodes[-1].name
    if output in evidence:
        low, high = evidence[output].full_range()
        own[output] = 1.25 * low, 1.25 * high
    own |= fixed_ranges(graph)
    ranges: dict[str, Range] = {}
    for group in range_groups(graph):
        ends = [0.0, *(end for name in group & own.keys() for end in own[name])]
        # A dead tensor would get a scale so small that XNNPACK refuses the file.
        shared = (min(ends), max(ends)) if max(ends) - min(ends) > 1e-6 else (0.0, 1.0)
        ranges |= dict.fromkeys(group, shared)
    return ranges


def simulated(graph: Graph, ranges: dict[str, Range]) -> Graph:
    """The graph with every stored tensor rounded. It can be trained, or converted to int8."""
    graph = graph.copy()
    for name in (graph.input_name, *stored_tensors(graph)):
        low, high = ranges[name]
        graph.insert_after(name, f"{name}{DERIVED}int8", "FakeQuant", low=low, high=high)
    return graph


def gather_evidence(graph: Graph, useful: dict[str, Range], photos: Samples) -> dict[str, Evidence]:
    tensors = computed_tensors(graph)
    seen = observe(graph, tensors, photos)
    sensitivity = noise_sensitivity(
        graph, tensors, photos.balanced_sample(_PHOTOS_FOR_SENSITIVITY, 0)
    )
    return {name: Evidence.of(seen[name], sensitivity[name], useful.get(name)) for name in tensors}
