"""Finish the converter's output into a file that keeps edgecnn's model contract."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgecnn.graph.names import BOXES, DERIVED, INPUT, PROBABILITIES, SCORES
from edgecnn.runtime.card import CLASSIFICATION, DETECTION
from edgecnn.tflite.metadata import METADATA_NAME, classifier_metadata

_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TAIL_OPS = ("CONCATENATION", "LOGISTIC", "RESHAPE", "SOFTMAX")


def unpack(content: bytes) -> Any:
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    # Newer converters put the weights after the flatbuffer, where older runtimes never look.
    for buffer in (own for own in model.buffers if own.offset > 1):
        buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
        buffer.offset = buffer.size = 0
    return model


def op_code(code: Any) -> int:
    """Codes up to 127 may be stored in the older field alone."""
    return int(max(code.builtinCode, code.deprecatedBuiltinCode))


def op_kinds(model: Any) -> list[str]:
    """In the order that they run."""
    codes = [op_code(code) for code in model.operatorCodes]
    return [_OP_NAMES[codes[op.opcodeIndex]] for op in model.subgraphs[0].operators]


def float_tail(model: Any) -> set[int]:
    """The ops that only arrange the last layers' outputs, or turn them into probabilities."""
    [graph], needed, tail = model.subgraphs, set[int](), set[int]()
    for place, kind in reversed(list(enumerate(op_kinds(model)))):
        op = graph.operators[place]
        if kind in _TAIL_OPS and not needed & {*op.outputs}:
            tail.add(place)
        else:
            needed.update(op.inputs)
    return tail


def finish_classifier(content: bytes) -> bytes:
    """Turn float logits into probabilities, and give the input and the output their names.

    The softmax is float even in an int8 file. An int8 one rounds to steps of 1/256, which zeroes
    every small probability and leaves the ranks below the first to chance.
    """
    model = unpack(content)
    [graph] = model.subgraphs
    [logits] = graph.outputs
    graph.outputs = [add_tensor(graph, graph.tensors[logits].shape)]
    graph.operators.append(
        make_op(model, "SOFTMAX", [logits], graph.outputs, schema.SoftmaxOptionsT(beta=1.0))
    )
    shorten_names(graph)
    _name_ends(model, [PROBABILITIES])
    model.buffers.append(schema.BufferT(np.frombuffer(classifier_metadata(), np.uint8)))
    model.metadata = [
        *(model.metadata or ()),
        schema.MetadataT(METADATA_NAME, len(model.buffers) - 1),
    ]
    return pack(model)


def finish_detector(content: bytes) -> bytes:
    """Of its two outputs, the scores are the one that a sigmoid gives."""
    model = unpack(content)
    [graph] = model.subgraphs
    ops = zip(graph.operators, op_kinds(model), strict=True)
    squashed = {op.outputs[0] for op, kind in ops if kind == "LOGISTIC"}
    graph.outputs = sorted(graph.outputs, key=squashed.__contains__)
    shorten_names(graph)
    _name_ends(model, [BOXES, SCORES])
    return pack(model)


def add_tensor(graph: Any, shape: Any, **fields: Any) -> int:
    graph.tensors.append(schema.TensorT(shape=shape, hasRank=True, **fields))
    return len(graph.tensors) - 1


def make_op(
    model: Any, kind: str, inputs: Sequence[int], outputs: Sequence[int], options: Any = None
) -> Any:
    """Build a builtin op, such as "CONV_2D", for the caller to place among the graph's ops.

    `options` is the op's options object, such as `schema.Conv2DOptionsT`. The op's code is added
    to the model if it is not there yet.
    """
    code = getattr(schema.BuiltinOperator, kind)
    wanted = (code, 1)  # its first version
    listed = [(op_code(entry), entry.version) for entry in model.operatorCodes]
    if wanted not in listed:
        listed.append(wanted)
        model.operatorCodes.append(schema.OperatorCodeT(code, builtinCode=code))
    options_type = schema.BuiltinOptions.NONE
    if options:
        options_type = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
    return schema.OperatorT(listed.index(wanted), inputs, outputs, options_type, options)


def _name_ends(model: Any, outputs: list[str]) -> None:
    [graph] = model.subgraphs
    ends = dict(zip([INPUT, *outputs], [*graph.inputs, *graph.outputs], strict=True))
    for name, index in ends.items():
        graph.tensors[index].name = name
    image, *others = (schema.TensorMapT(name, index) for name, index in ends.items())
    model.signatureDefs = [schema.SignatureDefT([image], others, signatureKey="serving_default")]


def without_card(content: bytes) -> bytes:
    """Without the zip, and without the metadata that points into it."""
    model = unpack(content)
    for entry in [entry for entry in model.metadata or () if entry.name == METADATA_NAME.encode()]:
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


def shorten_names(graph: Any) -> None:
    """The converter lists every op that went into a tensor: "model/stem_1/Relu;model/..."."""
    computed = {index for op in graph.operators for index in op.outputs}
    for index, tensor in enumerate(graph.tensors):
        scopes = (tensor.name or b"").decode().partition(";")[0].split("/")
        layer = scopes[1].removesuffix("_1") if index in computed and scopes[2:] else ""
        tensor.name = f"{layer.partition(DERIVED)[0]}:{index}"


FINISHERS = {CLASSIFICATION: finish_classifier, DETECTION: finish_detector}
