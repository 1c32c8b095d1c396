"""Choose an int8 range for each tensor of a float file, from the calibration photos."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from scipy.cluster.hierarchy import DisjointSet

from edgecnn.compress.quantization.observer import (
    SIGMOID_RANGE,
    Observation,
    Range,
    TensorStats,
    extremes,
    shared_range,
)
from edgecnn.data.samples import Samples
from edgecnn.progress import working
from edgecnn.tflite.flatbuffer import float_tail, op_kinds, unpack

_VALUES_PER_TENSOR = 100_000
# They move values without changing them, so their inputs and outputs have one scale.
_MOVING = {
    "AVERAGE_POOL_2D", "CONCATENATION", "MAX_POOL_2D", "PAD", "RESHAPE", "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR", "SLICE", "SPLIT", "STRIDED_SLICE", "TRANSPOSE",
}  # fmt: skip


def gather_evidence(content: bytes, photos: Samples) -> dict[int, TensorStats]:
    """For each float tensor that is computed, by its index."""
    model = unpack(content)
    [graph] = model.subgraphs
    # With a delegate, the tensors between its ops would never be written.
    interpreter = Interpreter(
        model_content=content,
        experimental_preserve_all_tensors=True,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    interpreter.allocate_tensors()
    computed = [int(i) for op in graph.operators for i in op.outputs if not graph.tensors[i].type]
    rng, parts = np.random.default_rng(0), defaultdict(list)
    with working("Calibrating", len(photos)) as advance:
        for pixels in photos.batches(1):
            interpreter.set_tensor(graph.inputs[0], pixels.astype(np.float32))
            interpreter.invoke()
            for index in computed:
                values = np.atleast_1d(interpreter.get_tensor(index))
                rows = values.reshape(-1, values.shape[-1])
                count = _VALUES_PER_TENSOR // len(photos) // rows.shape[1] + 1
                parts[index].append((rows[rng.integers(len(rows), size=count)], *extremes(rows)))
            advance(1)
    useful, evidence = _useful_ranges(model), {}
    for index, found in parts.items():
        draws, lows, highs = zip(*found, strict=True)
        seen = Observation(np.concatenate(draws), np.min(lows, 0), np.max(highs, 0))
        evidence[index] = TensorStats.of(seen, np.ones_like(seen.low), useful.get(index))
    return evidence


def choose_ranges(
    content: bytes, evidence: dict[int, TensorStats], choose: Callable[[TensorStats], Range]
) -> dict[int, Range]:
    """Those that must share a range get the widest."""
    model = unpack(content)
    [graph], tail = model.subgraphs, float_tail(model)
    own = {index: choose(known) for index, known in evidence.items()}
    last = {*graph.outputs, *(index for place in tail for index in graph.operators[place].inputs)}
    for index in last & evidence.keys():
        own[index] = evidence[index].roomy_range()
    own[int(graph.inputs[0])] = 0, 255
    groups = DisjointSet(own)
    for place, (op, kind) in enumerate(zip(graph.operators, op_kinds(model), strict=True)):
        if kind in _MOVING and place not in tail:
            members = [index for index in (*op.inputs, *op.outputs) if index in own]
            for other in members[1:]:
                groups.merge(members[0], other)
    shared = [(group, shared_range(own[index] for index in group)) for group in groups.subsets()]
    return {int(index): range_ for group, range_ in shared for index in group}


def _useful_ranges(model: Any) -> dict[int, Range]:
    """For tensors that only a sigmoid or a SiLU reads, the range outside which nothing changes."""
    [graph], readers = model.subgraphs, defaultdict(list)
    for op, kind in zip(graph.operators, op_kinds(model), strict=True):
        for index in op.inputs:
            readers[int(index)].append((kind, op))

    def useful(index: int) -> Range | None:
        kinds, ops = zip(*readers[index], strict=True)
        if kinds == ("LOGISTIC",):
            return SIGMOID_RANGE
        if kinds == ("LOGISTIC", "MUL") and ops[0].outputs[0] in ops[1].inputs:
            return SIGMOID_RANGE[0], math.inf
        moves = kinds in (("RESHAPE",), ("CONCATENATION",)) and ops[0].outputs[0] in readers
        return useful(int(ops[0].outputs[0])) if moves else None

    return {index: found for index in readers if (found := useful(index))}
