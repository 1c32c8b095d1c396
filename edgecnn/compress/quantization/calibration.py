"""Choose each tensor's int8 range in a graph."""

from collections.abc import Callable

from edgecnn.compress.quantization.observer import Range, TensorStats, shared_range
from edgecnn.compress.quantization.observing import observe
from edgecnn.compress.quantization.tensors import (
    computed_tensors,
    fixed_ranges,
    range_groups,
    stored_tensors,
)
from edgecnn.compress.sensitivity import noise_sensitivity
from edgecnn.data.samples import Samples
from edgecnn.graph.graph import Graph
from edgecnn.graph.names import DERIVED

_PHOTOS_FOR_SENSITIVITY = 64


def choose_ranges(
    graph: Graph, evidence: dict[str, TensorStats], choose: Callable[[TensorStats], Range]
) -> dict[str, Range]:
    """A range for the input and every stored tensor. Those that must share one get the widest."""
    own = {name: choose(known) for name, known in evidence.items()}
    for output in evidence.keys() & graph.outputs.values():
        own[output] = evidence[output].roomy_range()
    own |= fixed_ranges(graph)
    ranges: dict[str, Range] = {}
    for group in range_groups(graph):
        ranges |= dict.fromkeys(group, shared_range(own[name] for name in group & own.keys()))
    return ranges


def insert_fake_quant(graph: Graph, ranges: dict[str, Range]) -> Graph:
    """The graph with every stored tensor rounded. It can be trained, or converted to int8."""
    graph = graph.copy()
    for name in (graph.input_name, *stored_tensors(graph)):
        low, high = ranges[name]
        graph.insert_after(name, f"{name}{DERIVED}int8", "FakeQuant", low=low, high=high)
    return graph


def gather_evidence(
    graph: Graph, useful: dict[str, Range], photos: Samples
) -> dict[str, TensorStats]:
    tensors = computed_tensors(graph)
    seen = observe(graph, tensors, photos)
    sensitivity = noise_sensitivity(
        graph, tensors, photos.balanced_sample(_PHOTOS_FOR_SENSITIVITY, 0)
    )
    return {
        name: TensorStats.of(seen[name], sensitivity[name], useful.get(name)) for name in tensors
    }
