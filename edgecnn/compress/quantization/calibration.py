"""Int8 calibration of a graph: run it on training photos, and fix each tensor's range."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from edgecnn.compress.quantization.lowering import lower_graph
from edgecnn.compress.quantization.observer import (
    ActivationObserver,
    Observation,
    Range,
    RangeMethod,
    TensorStats,
    shared_range,
)
from edgecnn.compress.quantization.tensors import (
    computed_tensors,
    fixed_ranges,
    range_groups,
    stored_tensors,
)
from edgecnn.compress.sensitivity import noise_sensitivity
from edgecnn.data.samples import Samples
from edgecnn.graph.executor import Executor, photos_in_memory
from edgecnn.graph.graph import Graph
from edgecnn.graph.names import DERIVED
from edgecnn.progress import working
from edgecnn.training.objectives import objective_for

_VALUES_PER_TENSOR = 600_000
_PHOTOS_FOR_SENSITIVITY = 64


def calibrate(graph: Graph, photos: Samples) -> tuple[Graph, dict[str, TensorStats]]:
    """Return a lowered copy of the graph, and the statistics of each tensor that it computes."""
    lowered, saturation = lower_graph(graph)
    if (least := objective_for(photos.task).least_output) is not None:
        saturation[lowered.output_node.name] = (least, math.inf)
    tensors = computed_tensors(lowered)
    observations = observe_activations(lowered, tensors, photos)
    sensitivity = noise_sensitivity(
        lowered, tensors, photos.balanced_sample(_PHOTOS_FOR_SENSITIVITY, 0)
    )
    return lowered, {
        name: TensorStats.of(observations[name], sensitivity[name], saturation.get(name))
        for name in tensors
    }


def observe_activations(
    graph: Graph, tensors: Collection[str], photos: Samples
) -> dict[str, Observation]:
    """Run the graph on the photos, and sample the values of the named tensors."""
    executor = Executor(graph)
    observer = ActivationObserver[str](len(photos), _VALUES_PER_TENSOR, with_replacement=False)
    with working("Calibrating", len(photos)) as advance:
        for pixels in photos.batches(photos_in_memory(graph, 24)):
            # oneDNN is very slow on a batch of one.
            executor.start(pixels if len(pixels) > 1 else np.concatenate([pixels, pixels]))
            for node in graph.nodes:
                executor.step(node)
                if node.name in tensors:
                    observer.record(node.name, executor.value(node.name), len(pixels))
            advance(len(pixels))
    return observer.observations()


def choose_ranges(
    graph: Graph, stats: Mapping[str, TensorStats], method: RangeMethod
) -> dict[str, Range]:
    """Choose an int8 range for the input and every stored tensor of a lowered graph.

    Tensors that must share a range get one that holds what each would have had alone.
    """
    separate = {name: method(tensor_stats) for name, tensor_stats in stats.items()}
    for output in stats.keys() & graph.outputs.values():
        separate[output] = stats[output].output_range()
    separate |= fixed_ranges(graph)
    ranges: dict[str, Range] = {}
    for group in range_groups(graph):
        shared = shared_range(separate[name] for name in group & separate.keys())
        ranges |= dict.fromkeys(group, shared)
    return ranges


def insert_fake_quant(graph: Graph, ranges: Mapping[str, Range]) -> Graph:
    """Return a copy in which a FakeQuant layer rounds every stored tensor as int8 would.

    The converter takes its ranges from these layers, and QAT trains through them.
    """
    graph = graph.copy()
    for name in (graph.input_name, *stored_tensors(graph)):
        low, high = ranges[name]
        graph.insert_after(name, f"{name}{DERIVED}int8", "FakeQuant", low=low, high=high)
    return graph
