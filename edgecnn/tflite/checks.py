"""Read a written .tflite and check its graph against the model contract."""

import gzip
import hashlib
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from edgecnn.runs.exports import ExportedFile
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.text import listed
from edgecnn.tflite.flatbuffer import float_tail, op_kinds, unpack
from edgecnn.tflite.unfamiliarity import branch_positions

# tflite-runtime on JetPack 5.
OLDEST_RUNTIME = (2, 13, 0)
MIN_RUNTIME = b"min_runtime_version"


def op_names(content: bytes) -> list[str]:
    """List a file's ops, such as "CONV_2D", in the order that they run."""
    return op_kinds(unpack(content))


def inspect_file(name: str, content: bytes, precision: str) -> ExportedFile:
    """Describe a file for the export's record, or raise `MachineError` if a board cannot use it."""
    model = unpack(content)
    graph = model.subgraphs[0]
    names = op_kinds(model)
    min_runtime = _min_runtime(model)
    problems = []
    if "CUSTOM" in names:
        problems.append("it has ops that are not built into TFLite")
    if min_runtime and tuple(map(int, min_runtime.split("."))) > OLDEST_RUNTIME:
        oldest = ".".join(map(str, OLDEST_RUNTIME))
        problems.append(f"it needs TFLite {min_runtime}, and boards may have only {oldest}")
    if precision == "int8":
        problems += _int8_problems(model)
    if problems:
        raise MachineError(
            f"The converter made an unusable {name}: {'; '.join(problems)}. "
            "No model file was changed."
        )
    versions: dict[str, int] = {}
    for op, op_name in zip(graph.operators, names, strict=True):
        version = model.operatorCodes[op.opcodeIndex].version
        versions[op_name] = max(version, versions.get(op_name, 0))
    sha256 = hashlib.sha256(content).hexdigest()
    compressed = len(gzip.compress(content, compresslevel=6))
    return ExportedFile(name, precision, sha256, len(content), compressed, versions, min_runtime)


def float_ops(model: Any) -> list[str]:
    """List the kinds of op that compute in float, apart from those that finish the outputs."""
    graph = model.subgraphs[0]
    tail = {*float_tail(model), *branch_positions(model)}
    kinds = {
        kind
        for position, (op, kind) in enumerate(zip(graph.operators, op_kinds(model), strict=True))
        if position not in tail
        if any(i >= 0 and graph.tensors[i].type == schema.TensorType.FLOAT32 for i in op.inputs)
    }
    return sorted(kinds)


def _int8_problems(model: Any) -> list[str]:
    graph = model.subgraphs[0]
    problems = []
    image = graph.tensors[graph.inputs[0]]
    if (
        image.type != schema.TensorType.UINT8
        or abs(image.quantization.scale[0] - 1) > 1e-6
        or image.quantization.zeroPoint[0] != 0
    ):
        problems.append("its input is not raw uint8 pixels")
    if in_float := float_ops(model):
        problems.append(f"{listed(in_float)} stayed in float")
    return problems


def _min_runtime(model: Any) -> str | None:
    """Read the oldest TFLite that can run the file, which the converter notes in its metadata."""
    for entry in model.metadata or ():
        if entry.name == MIN_RUNTIME:
            return bytes(model.buffers[entry.buffer].data).rstrip(b"\0").decode() or None
    return None
