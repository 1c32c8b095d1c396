"""Turn a float file to int8 with given ranges, through ai-edge-quantizer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_quantizer import Quantizer, qtyping, recipe

from edgecnn.compress.quantization.observer import Range
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.text import listed
from edgecnn.tflite.checks import MIN_RUNTIME, float_ops
from edgecnn.tflite.flatbuffer import add_tensor, float_tail, make_op, pack, unpack


def quantized(content: bytes, ranges: Mapping[int, Range]) -> bytes:
    """It takes uint8 pixels, and its tail and outputs stay float."""
    model = unpack(content)
    [graph] = model.subgraphs
    # The quantizer knows tensors and ops by name.
    in_tail = {index for place in float_tail(model) for index in graph.operators[place].outputs}
    for index, tensor in enumerate(graph.tensors):
        tensor.name = f"{'tail' if index in in_tail else 'body'}{index}"
    statistics = {
        graph.tensors[index].name: {
            key: np.full([1] * len(graph.tensors[index].shape), end, np.float32)
            for key, end in zip(("min", "max"), ends, strict=True)
        }
        for index, ends in ranges.items()
    }
    outputs = [schema.TensorMapT(f"output{index}", index) for index in graph.outputs]
    inputs = [schema.TensorMapT("input", graph.inputs[0])]
    model.signatureDefs = [schema.SignatureDefT(inputs, outputs, signatureKey="serving_default")]
    # It was worked out for the float ops.
    model.metadata = [entry for entry in model.metadata or () if entry.name != MIN_RUNTIME]

    quantizer, kinds = (
        Quantizer(bytearray(pack(model)), recipe.static_wi8_ai8()),
        qtyping.TFLOperationName,
    )
    for pattern, kind in (("^tail", kinds.ALL_SUPPORTED), (".*", kinds.OUTPUT)):
        quantizer.update_quantization_recipe(pattern, kind, None, recipe.AlgorithmName.NO_QUANTIZE)
    try:
        result = quantizer.quantize(
            statistics, enable_progress_bar=False, enable_progress_report=False
        )
    except (ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise MachineError(
            f"ai-edge-quantizer failed ({cause}). No model file was changed."
        ) from error
    model = unpack(bytes(result.quantized_model))
    if left := [kind for kind in float_ops(model) if kind != "QUANTIZE"]:
        raise InputError(
            f"ai-edge-quantizer has no int8 form of {listed(left)}, so no file was written. "
            "Export the Keras model if there is one, or build the model without those."
        )
    _take_uint8(model)
    return pack(model)


def _take_uint8(model: Any) -> None:
    [graph] = model.subgraphs
    [signed] = graph.inputs
    raw = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
    shape = graph.tensors[signed].shape
    graph.inputs = [add_tensor(graph, shape, type=schema.TensorType.UINT8, quantization=raw)]
    graph.operators.insert(0, make_op(model, "QUANTIZE", graph.inputs, [signed]))
