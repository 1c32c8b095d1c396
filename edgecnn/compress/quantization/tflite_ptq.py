"""Post-training quantization (PTQ) of a float .tflite, for models that have no `Graph`.

edgecnn calibrates the file and chooses the ranges, and litert-quantizer rewrites the ops.
Tensors are known by their index in the file. Importing this needs the `quantizer` extra.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from litert_quantizer import Quantizer, qtyping, recipe
from scipy.cluster.hierarchy import DisjointSet

from edgecnn.compress.quantization.observer import (
    SIGMOID_RANGE,
    ActivationObserver,
    Range,
    RangeMethod,
    TensorStats,
    shared_range,
)
from edgecnn.data.samples import Samples
from edgecnn.progress import working
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.text import listed
from edgecnn.tflite.checks import MIN_RUNTIME, float_ops
from edgecnn.tflite.flatbuffer import add_tensor, float_tail, make_op, op_kinds, pack, unpack

_VALUES_PER_TENSOR = 100_000
# These move values without changing them, so their inputs and outputs share one range.
_RANGE_KEEPING_OPS = {
    "AVERAGE_POOL_2D", "CONCATENATION", "MAX_POOL_2D", "PAD", "RESHAPE", "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR", "SLICE", "SPLIT", "STRIDED_SLICE", "TRANSPOSE",
}  # fmt: skip


def calibrate_tflite(content: bytes, photos: Samples) -> dict[int, TensorStats]:
    """Run the file on the photos, and return the statistics of each float tensor it computes."""
    model = unpack(content)
    [graph] = model.subgraphs
    # With a delegate, the tensors between its ops would never be written.
    interpreter = Interpreter(
        model_content=content,
        experimental_preserve_all_tensors=True,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    interpreter.allocate_tensors()
    computed = [
        int(index)
        for op in graph.operators
        for index in op.outputs
        if graph.tensors[index].type == schema.TensorType.FLOAT32
    ]
    observer = ActivationObserver[int](len(photos), _VALUES_PER_TENSOR, with_replacement=True)
    with working("Calibrating", len(photos)) as advance:
        for pixels in photos.batches(1):
            interpreter.set_tensor(graph.inputs[0], pixels.astype(np.float32))
            interpreter.invoke()
            for index in computed:
                observer.record(index, np.atleast_1d(interpreter.get_tensor(index)))
            advance(1)
    saturation = _saturation_ranges(model)
    # A file gives no gradients, so every channel counts as equally sensitive.
    return {
        index: TensorStats.of(observation, np.ones_like(observation.low), saturation.get(index))
        for index, observation in observer.observations().items()
    }


def quantize_tflite(content: bytes, stats: Mapping[int, TensorStats], method: RangeMethod) -> bytes:
    """Return the file in int8. It takes uint8 pixels, and its tail and outputs stay float."""
    model = unpack(content)
    ranges = _choose_ranges(model, stats, method)
    model = _run_quantizer(model, ranges)
    if still_float := [kind for kind in float_ops(model) if kind != "QUANTIZE"]:
        raise InputError(
            f"litert-quantizer has no int8 form of {listed(still_float)}, so no file was written. "
            "Export the Keras model if there is one, or build the model without those ops."
        )
    _add_uint8_input(model)
    return pack(model)


def _saturation_ranges(model: Any) -> dict[int, Range]:
    """For tensors that only a sigmoid or a SiLU reads, find the range past which it saturates."""
    [graph] = model.subgraphs
    readers = defaultdict(list)
    for op, kind in zip(graph.operators, op_kinds(model), strict=True):
        for index in op.inputs:
            readers[int(index)].append((kind, op))

    def saturation(index: int) -> Range | None:
        kinds, ops = zip(*readers[index], strict=True)
        first_output = int(ops[0].outputs[0])
        if kinds == ("LOGISTIC",):
            return SIGMOID_RANGE
        if kinds == ("LOGISTIC", "MUL") and first_output in ops[1].inputs:
            return SIGMOID_RANGE[0], math.inf
        if kinds in (("RESHAPE",), ("CONCATENATION",)) and first_output in readers:
            return saturation(first_output)
        return None

    ranges = {index: saturation(index) for index in readers}
    return {index: ends for index, ends in ranges.items() if ends}


def _choose_ranges(
    model: Any, stats: Mapping[int, TensorStats], method: RangeMethod
) -> dict[int, Range]:
    [graph] = model.subgraphs
    tail = float_tail(model)
    separate = {index: method(tensor_stats) for index, tensor_stats in stats.items()}
    tail_inputs = {index for position in tail for index in graph.operators[position].inputs}
    for index in {*graph.outputs, *tail_inputs} & stats.keys():
        separate[index] = stats[index].output_range()
    separate[int(graph.inputs[0])] = (0, 255)

    groups = DisjointSet(separate)
    for position, (op, kind) in enumerate(zip(graph.operators, op_kinds(model), strict=True)):
        if kind in _RANGE_KEEPING_OPS and position not in tail:
            members = [index for index in (*op.inputs, *op.outputs) if index in separate]
            for other in members[1:]:
                groups.merge(members[0], other)
    ranges: dict[int, Range] = {}
    for group in groups.subsets():
        ranges |= dict.fromkeys(map(int, group), shared_range(separate[index] for index in group))
    return ranges


def _run_quantizer(model: Any, ranges: Mapping[int, Range]) -> Any:
    [graph] = model.subgraphs
    # The quantizer selects tensors and ops by name.
    in_tail = {
        index for position in float_tail(model) for index in graph.operators[position].outputs
    }
    for index, tensor in enumerate(graph.tensors):
        tensor.name = f"{'tail' if index in in_tail else 'body'}{index}"
    calibration = {}
    for index, (low, high) in ranges.items():
        tensor = graph.tensors[index]
        shape = [1] * len(tensor.shape)
        calibration[tensor.name] = {
            "min": np.full(shape, low, np.float32),
            "max": np.full(shape, high, np.float32),
        }
    outputs = [schema.TensorMapT(f"output{index}", index) for index in graph.outputs]
    inputs = [schema.TensorMapT("input", graph.inputs[0])]
    model.signatureDefs = [schema.SignatureDefT(inputs, outputs, signatureKey="serving_default")]
    # The minimum runtime version was worked out for the float ops.
    model.metadata = [entry for entry in model.metadata or () if entry.name != MIN_RUNTIME]

    quantizer = Quantizer(bytearray(pack(model)), recipe.static_wi8_ai8())
    kinds = qtyping.TFLOperationName
    for pattern, kind in (("^tail", kinds.ALL_SUPPORTED), (".*", kinds.OUTPUT)):
        quantizer.update_quantization_recipe(pattern, kind, None, recipe.AlgorithmName.NO_QUANTIZE)
    try:
        result = quantizer.quantize(
            calibration, enable_progress_bar=False, enable_progress_report=False
        )
    except (ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise MachineError(
            f"litert-quantizer failed ({cause}). No model file was changed."
        ) from error
    return unpack(bytes(result.quantized_model))


def _add_uint8_input(model: Any) -> None:
    [graph] = model.subgraphs
    [int8_input] = graph.inputs
    raw_pixels = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
    shape = graph.tensors[int8_input].shape
    graph.inputs = [add_tensor(graph, shape, type=schema.TensorType.UINT8, quantization=raw_pixels)]
    graph.operators.insert(0, make_op(model, "QUANTIZE", graph.inputs, [int8_input]))
