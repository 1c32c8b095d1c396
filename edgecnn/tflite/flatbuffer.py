"""Read, edit and write TFLite flatbuffers, and finish a converted one to edgecnn's model contract.

A `model` here is the schema's editable `ModelT`, and a `graph` is its one subgraph.
"""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from edgecnn.graph.names import BOXES, DERIVED, INPUT, PROBABILITIES, SCORES
from edgecnn.runtime.card import CENTRE_SIZE, DETECTION, ModelCard
from edgecnn.tflite.metadata import METADATA_NAME, classifier_metadata, detector_metadata

_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TAIL_OPS = ("CONCATENATION", "LOGISTIC", "RESHAPE", "SLICE", "SOFTMAX")
_OFFSETS = b"logit_offsets"


def unpack(content: bytes) -> Any:
    """Parse a file into an editable model."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    # Newer converters put the weights after the flatbuffer, where older runtimes never look.
    for buffer in model.buffers:
        if buffer.offset > 1:
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = 0
            buffer.size = 0
    return model


def pack(model: Any) -> bytes:
    """Serialize a model into a file's content."""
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


def op_code(code: Any) -> int:
    """Read an op code's number. One up to 127 may be stored in the older field alone."""
    return int(max(code.builtinCode, code.deprecatedBuiltinCode))


def op_kinds(model: Any) -> list[str]:
    """List a model's ops, such as "CONV_2D", in the order that they run."""
    codes = [op_code(code) for code in model.operatorCodes]
    return [_OP_NAMES[codes[op.opcodeIndex]] for op in model.subgraphs[0].operators]


def float_tail(model: Any) -> set[int]:
    """Find the positions of the last ops, which stay float in an int8 file.

    They only arrange the last layers' outputs, or turn them into probabilities.
    """
    [graph] = model.subgraphs
    tail: set[int] = set()
    read_by_body: set[int] = set()
    for position, kind in reversed(list(enumerate(op_kinds(model)))):
        op = graph.operators[position]
        is_tail_op = kind in _TAIL_OPS or position == offsets_position(model)
        if is_tail_op and not read_by_body & {*op.outputs}:
            tail.add(position)
        else:
            read_by_body.update(op.inputs)
    return tail


def add_tensor(graph: Any, shape: Any, **fields: Any) -> int:
    """Append a tensor, float32 unless `fields` say otherwise, and return its index."""
    graph.tensors.append(schema.TensorT(shape=shape, hasRank=True, **fields))
    return len(graph.tensors) - 1


def add_constant(model: Any, values: NDArray[Any], **fields: Any) -> int:
    """Append a tensor that holds these values, and return its index."""
    model.buffers.append(schema.BufferT(np.ravel(values).view(np.uint8)))
    dtype = getattr(schema.TensorType, values.dtype.name.upper())
    buffer = len(model.buffers) - 1
    return add_tensor(model.subgraphs[0], values.shape, type=dtype, buffer=buffer, **fields)


def ops_needed_for(model: Any, tensor: int) -> set[int]:
    """Find the positions of the ops that a tensor depends on."""
    needed, positions = {tensor}, set()
    for position, op in reversed(list(enumerate(model.subgraphs[0].operators))):
        if not needed.isdisjoint(op.outputs):
            positions.add(position)
            needed.update(op.inputs)
    return positions


def make_op(
    model: Any,
    kind: str,
    inputs: Sequence[int],
    outputs: Sequence[int],
    options: Any = None,
    version: int = 1,
) -> Any:
    """Build a builtin op, such as "CONV_2D", for the caller to place among the graph's ops.

    `options` is the op's options object, such as `schema.Conv2DOptionsT`. The op's code is added
    to the model if it is not there yet.
    """
    code = getattr(schema.BuiltinOperator, kind)
    wanted = (code, version)
    listed = [(op_code(entry), entry.version) for entry in model.operatorCodes]
    if wanted not in listed:
        listed.append(wanted)
        model.operatorCodes.append(schema.OperatorCodeT(code, version=version, builtinCode=code))
    options_type = schema.BuiltinOptions.NONE
    if options:
        options_type = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
    return schema.OperatorT(listed.index(wanted), inputs, outputs, options_type, options)


def finish(content: bytes, card: ModelCard) -> bytes:
    """Give a converted model the outputs and the metadata of its task."""
    return finish_detector(content, card) if card.task == DETECTION else finish_classifier(content)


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
    _shorten_names(graph)
    name_input_and_outputs(model, [PROBABILITIES])
    set_metadata(model, classifier_metadata())
    return pack(model)


def finish_detector(content: bytes, card: ModelCard) -> bytes:
    """Give a detector its two outputs: coded boxes, and scores from a float sigmoid."""
    model = unpack(content)
    [graph] = model.subgraphs
    if len(graph.outputs) == 1:
        _split_grid(model)
    ops = zip(graph.operators, op_kinds(model), strict=True)
    [sigmoid] = [op for op, kind in ops if kind == "LOGISTIC" and op.outputs[0] in graph.outputs]
    graph.operators.remove(sigmoid)
    graph.operators.append(sigmoid)  # where `with_offsets` expects it
    graph.outputs = sorted(graph.outputs, key=lambda index: index in sigmoid.outputs)
    _shorten_names(graph)
    name_input_and_outputs(model, [BOXES, SCORES])
    if card.box_coding == CENTRE_SIZE:
        set_metadata(model, detector_metadata(card))
    return pack(model)


def _split_grid(model: Any) -> None:
    """Turn an output of (1, rows, columns, 4 + classes) into boxes and scores for each cell."""
    [graph] = model.subgraphs
    [grid] = graph.outputs
    _, rows, columns, channels = graph.tensors[grid].shape

    def append(kind: str, source: int, width: int, *arguments: Sequence[int]) -> int:
        constants = [add_constant(model, np.array(values, np.int32)) for values in arguments]
        output = add_tensor(graph, [1, rows * columns, width])
        graph.operators.append(make_op(model, kind, [source, *constants], [output]))
        return output

    cells = append("RESHAPE", grid, channels, [1, rows * columns, channels])
    boxes, logits = (
        append("SLICE", cells, width, [0, 0, start], [1, rows * columns, width])
        for start, width in ((0, 4), (4, channels - 4))
    )
    graph.outputs = [boxes, append("LOGISTIC", logits, channels - 4)]


def with_temperature(content: bytes, temperature: float) -> bytes:
    """Build temperature scaling into the last softmax, for every program that runs the file."""
    model = unpack(content)
    if op_kinds(model)[-1] == "SOFTMAX":  # a detector has none
        model.subgraphs[0].operators[-1].builtinOptions.beta = 1 / temperature
    return pack(model)


def with_offsets(content: bytes, offsets: Sequence[float]) -> bytes:
    """Add an offset to each logit before the softmax or sigmoid, in place of any that are there."""
    model = unpack(content)
    [graph] = model.subgraphs
    if offsets_position(model) is None:
        activation = graph.operators[-1]
        shape = graph.tensors[activation.inputs[0]].shape
        constant = add_constant(model, np.zeros(shape[-1], np.float32), name=_OFFSETS)
        inputs, sums = [activation.inputs[0], constant], [add_tensor(graph, shape, name="shifted")]
        graph.operators.insert(-1, make_op(model, "ADD", inputs, sums, schema.AddOptionsT()))
        activation.inputs = sums
    buffer = model.buffers[graph.tensors[graph.operators[-2].inputs[1]].buffer]
    buffer.data = np.array(offsets, np.float32).view(np.uint8)
    return pack(model)


def offsets_position(model: Any) -> int | None:
    """Find the op that `with_offsets` added, if it has."""
    graph = model.subgraphs[0]
    position = len(graph.operators) - 2
    inputs = graph.operators[position].inputs if position >= 0 else ()
    return position if any(i >= 0 and graph.tensors[i].name == _OFFSETS for i in inputs) else None


def without_card(content: bytes) -> bytes:
    """Strip the zip that holds the card and labels, and the metadata that points into it."""
    model = unpack(content)
    set_metadata(model, None)
    return pack(model)


def set_metadata(model: Any, content: bytes | None) -> None:
    """Replace TFLite's standard model metadata, or remove it."""
    model.metadata = list(model.metadata or ())
    for entry in [entry for entry in model.metadata if entry.name == METADATA_NAME.encode()]:
        model.buffers[entry.buffer].data = None
        model.metadata.remove(entry)
    if content:
        model.buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
        model.metadata.append(schema.MetadataT(METADATA_NAME, len(model.buffers) - 1))


def _shorten_names(graph: Any) -> None:
    """Shorten the converter's tensor names, such as "model/stem_1/Relu;model/...", to "stem:7"."""
    computed = {index for op in graph.operators for index in op.outputs}
    for index, tensor in enumerate(graph.tensors):
        scopes = (tensor.name or b"").decode().partition(";")[0].split("/")
        layer = scopes[1].removesuffix("_1") if index in computed and scopes[2:] else ""
        tensor.name = f"{layer.partition(DERIVED)[0]}:{index}"


def name_input_and_outputs(model: Any, outputs: list[str]) -> None:
    """Name the model's ends, on their tensors and in its signature."""
    [graph] = model.subgraphs
    ends = dict(zip([INPUT, *outputs], [*graph.inputs, *graph.outputs], strict=True))
    for name, index in ends.items():
        graph.tensors[index].name = name
    image, *others = (schema.TensorMapT(name, index) for name, index in ends.items())
    model.signatureDefs = [schema.SignatureDefT([image], others, signatureKey="serving_default")]
