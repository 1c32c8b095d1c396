"""Finish the converter's output into a file that keeps edgecnn's model contract."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgecnn.compress.metadata import METADATA_NAME, classifier_metadata
from edgecnn.models.names import DERIVED, INPUT, PROBABILITIES


def unpack(content: bytes) -> Any:
    return schema.ModelT.InitFromPackedBuf(content, 0)


def op_code(code: Any) -> int:
    """Codes up to 127 may be stored in the older field alone."""
    return int(max(code.builtinCode, code.deprecatedBuiltinCode))


def finish_classifier(content: bytes) -> bytes:
    """Turn float logits into probabilities, and give the input and the output their names.

    The softmax is float even in an int8 file. An int8 one rounds to steps of 1/256, which zeroes
    every small probability and leaves the ranks below the first to chance.
    """
    model = unpack(content)
    [graph] = model.subgraphs
    [logits] = graph.outputs
    graph.tensors.append(schema.TensorT(shape=graph.tensors[logits].shape, hasRank=True))
    graph.outputs = [len(graph.tensors) - 1]
    softmax = schema.BuiltinOperator.SOFTMAX
    model.operatorCodes.append(
        schema.OperatorCodeT(deprecatedBuiltinCode=softmax, builtinCode=softmax)
    )
    graph.operators.append(
        schema.OperatorT(
            opcodeIndex=len(model.operatorCodes) - 1,
            inputs=[logits],
            outputs=graph.outputs,
            builtinOptionsType=schema.BuiltinOptions.SoftmaxOptions,
            builtinOptions=schema.SoftmaxOptionsT(beta=1.0),
        )
    )
    _shorten_names(graph)
    ends = {INPUT: graph.inputs[0], PROBABILITIES: graph.outputs[0]}
    for name, index in ends.items():
        graph.tensors[index].name = name
    image, probabilities = (schema.TensorMapT(name, index) for name, index in ends.items())
    model.signatureDefs = [
        schema.SignatureDefT([image], [probabilities], signatureKey="serving_default")
    ]
    model.buffers.append(schema.BufferT(np.frombuffer(classifier_metadata(), np.uint8)))
    model.metadata.append(schema.MetadataT(METADATA_NAME, len(model.buffers) - 1))
    return pack(model)


def bare(content: bytes) -> bytes:
    """Without the zip, and without the metadata that points into it."""
    model = unpack(content)
    for entry in [entry for entry in model.metadata if entry.name == METADATA_NAME.encode()]:
        model.buffers[entry.buffer].data = None
        model.metadata.remove(entry)
    return pack(model)


def with_temperature(content: bytes, temperature: float) -> bytes:
    """Have the last softmax divide the logits by this, for every program that runs the file."""
    model = unpack(content)
    model.subgraphs[0].operators[-1].builtinOptions.beta = 1 / temperature
    return pack(model)


def pack(model: Any) -> bytes:
    builder = _Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


class _Builder(flatbuffers.Builder):
    """Stores equal zero points once. They take 16 bytes a channel, and are all zero."""

    def __init__(self) -> None:
        super().__init__()
        self._zero_points: dict[bytes, int] = {}

    def CreateNumpyVector(self, x: Any) -> int:
        if x.dtype != np.int64:
            return int(super().CreateNumpyVector(x))
        if (key := x.tobytes()) not in self._zero_points:
            self._zero_points[key] = super().CreateNumpyVector(x)
        return self._zero_points[key]


def _shorten_names(graph: Any) -> None:
    """The converter lists every op that went into a tensor: "model/stem_1/Relu;model/..."."""
    computed = {index for op in graph.operators for index in op.outputs}
    for index, tensor in enumerate(graph.tensors):
        scopes = (tensor.name or b"").decode().partition(";")[0].split("/")
        layer = scopes[1].removesuffix("_1") if index in computed and scopes[2:] else ""
        tensor.name = f"{layer.partition(DERIVED)[0]}:{index}"
