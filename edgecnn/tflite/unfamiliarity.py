"""Give a classifier's file a second output, `unfamiliarity`, made of built-in ops.

A branch averages the feature maps of the last few stages, and measures how far they lie from the
nearest class. The last stage alone knows objects but not textures, and the earlier ones the
reverse. In an int8 file the pools and the two dense layers are int8, and the small rest is float.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from edgecnn.graph.names import PROBABILITIES, UNFAMILIARITY
from edgecnn.tflite.flatbuffer import (
    add_constant,
    add_tensor,
    make_op,
    name_input_and_outputs,
    op_kinds,
    ops_needed_for,
    pack,
    set_metadata,
    unpack,
    without_card,
)
from edgecnn.tflite.metadata import classifier_metadata

Floats = NDArray[np.float64]

_STAGES = 3
_MIN_CHANNELS = 4  # the photo itself is no stage
_INT8 = schema.TensorType.INT8
# Int8 ranges reach this far beyond the training photos' values. What is clipped only adds distance.
_HEADROOM = 1.5
_INT8_VERSIONS = {"MEAN": 2, "DEQUANTIZE": 2, "FULLY_CONNECTED": 4}


@dataclass(frozen=True)
class Dense:
    weights: Floats  # (outputs, inputs)
    biases: Floats


@dataclass(frozen=True)
class Branch:
    """The terms of `tasks.classification.familiarity.ClassGaussians`, and photos for its ranges."""

    centre: Floats
    directions: Dense
    classes: Dense
    pooled: list[Floats]  # (photos, channels) for each stage
    centred: Floats  # (photos, features)


def stage_maps(model: Any) -> list[int]:
    """Find the last feature map at each of the smallest sizes, as tensor indices."""
    graph = model.subgraphs[0]
    computed = {index for op in graph.operators for index in op.outputs}
    unpadded: dict[int, int] = {}
    by_area = {}
    for op, kind in zip(graph.operators, op_kinds(model), strict=True):
        source = unpadded.get(op.inputs[0], op.inputs[0])
        if kind == "PAD":
            unpadded[op.outputs[0]] = source
        shape = graph.tensors[source].shape
        if source not in computed or len(shape) != 4 or shape[0] != 1 or shape[3] < _MIN_CHANNELS:
            continue
        if math.prod(graph.tensors[op.outputs[0]].shape[1:-1]) < (area := shape[1] * shape[2]):
            by_area[area] = int(source)
    return [by_area[area] for area in sorted(by_area)[:_STAGES]]


def with_maps_as_outputs(content: bytes) -> bytes | None:
    """Return a file that puts out the stages' feature maps, or None if the model has none."""
    model = unpack(without_card(content))
    model.signatureDefs = []
    model.subgraphs[0].outputs = stage_maps(model)
    return pack(model) if model.subgraphs[0].outputs else None


def with_unfamiliarity(content: bytes, branch: Branch, max_distance: float) -> bytes:
    """Add the output, which is the distance divided by `max_distance`."""
    model = unpack(content)
    [graph] = model.subgraphs
    maps = stage_maps(model)
    build = _Builder(model, is_int8=graph.tensors[maps[0]].type == _INT8)
    units = {}
    for index in sorted(maps, key=build.position_after):
        # Pooled at once, so that a microcontroller need not keep the map.
        build.position = build.position_after(index)
        pooled = build.mean(index, branch.pooled[maps.index(index)])
        units[index] = build.op("L2_NORMALIZATION", [pooled], schema.L2NormOptionsT())
    joined = [units[index] for index in maps]
    shape = [1, 1, 1, len(branch.centre)]
    features = build.op("CONCATENATION", joined, schema.ConcatenationOptionsT(3), shape)
    centred = build.subtract(features, build.floats(branch.centre))
    quantized = build.quantize(centred, branch.centred)
    along_directions = build.dense(quantized, branch.directions, branch.centred)
    towards_classes = build.dense(quantized, branch.classes, branch.centred)
    whitened = build.subtract(build.squared_length(centred), build.squared_length(along_directions))
    distance = build.subtract(whitened, build.reduce("REDUCE_MAX", towards_classes))
    scaled = build.op("MUL", [distance, build.floats([1 / max_distance])], schema.MulOptionsT())
    graph.outputs = [*graph.outputs, scaled]
    name_input_and_outputs(model, [PROBABILITIES, UNFAMILIARITY])
    set_metadata(model, classifier_metadata(unfamiliarity=True))
    return pack(model)


def branch_positions(model: Any) -> set[int]:
    """Find the ops that only `unfamiliarity` needs. A file without it has none."""
    graph = model.subgraphs[0]
    if graph.tensors[graph.outputs[-1]].name != UNFAMILIARITY.encode():
        return set()
    return {*range(len(graph.operators))} - ops_needed_for(model, graph.outputs[0])


def remove_unfamiliarity(model: Any) -> None:
    """Take the output away again, with its ops and their weights."""
    graph = model.subgraphs[0]
    for position in sorted(branch_positions(model), reverse=True):
        graph.outputs = graph.outputs[:1]
        for index in graph.operators.pop(position).inputs:
            model.buffers[graph.tensors[index].buffer].data = None


class _Builder:
    """Inserts ops at `position`. Each method returns the index of a new tensor."""

    def __init__(self, model: Any, is_int8: bool) -> None:
        self._model = model
        self._graph = model.subgraphs[0]
        self._is_int8 = is_int8
        self.position = 0

    def position_after(self, tensor: int) -> int:
        return 1 + next(n for n, op in enumerate(self._graph.operators) if tensor in op.outputs)

    def op(
        self,
        kind: str,
        inputs: Sequence[int],
        options: Any = None,
        shape: Sequence[int] | None = None,
        **fields: Any,
    ) -> int:
        first = self._graph.tensors[inputs[0]]
        output = add_tensor(self._graph, first.shape if shape is None else shape, name="", **fields)
        version = _INT8_VERSIONS[kind] if first.type == _INT8 else 1
        op = make_op(self._model, kind, inputs, [output], options, version)
        self._graph.operators.insert(self.position, op)
        self.position += 1
        return output

    def floats(self, values: Any) -> int:
        return add_constant(self._model, np.asarray(values, np.float32))

    def subtract(self, left: int, right: int) -> int:
        return self.op("SUB", [left, right], schema.SubOptionsT())

    def reduce(self, kind: str, tensor: int) -> int:
        """Reduce a vector to shape (1, 1)."""
        rank = len(self._graph.tensors[tensor].shape)
        axes = add_constant(self._model, np.arange(1 if rank == 2 else 2, rank, dtype=np.int32))
        return self.op(kind, [tensor, axes], schema.ReducerOptionsT(keepDims=rank == 2), [1, 1])

    def squared_length(self, tensor: int) -> int:
        return self.reduce("SUM", self.op("MUL", [tensor, tensor], schema.MulOptionsT()))

    def mean(self, feature_map: int, examples: Floats) -> int:
        axes = add_constant(self._model, np.array([1, 2], np.int32))
        shape = [1, 1, 1, examples.shape[1]]
        options = schema.ReducerOptionsT(keepDims=True)
        return self._dequantize(
            self.op("MEAN", [feature_map, axes], options, shape, **self._range_of(examples))
        )

    def quantize(self, tensor: int, examples: Floats) -> int:
        if not self._is_int8:
            return tensor
        return self.op("QUANTIZE", [tensor], **self._range_of(examples))

    def dense(self, tensor: int, layer: Dense, examples: Floats) -> int:
        if self._is_int8:
            step = max(np.abs(layer.weights).max(), 1e-9) / 127
            input_step = self._graph.tensors[tensor].quantization.scale[0]
            weights = self._integers(layer.weights, step, np.int8)
            biases = self._integers(layer.biases, step * input_step, np.int32)
        else:
            weights, biases = self.floats(layer.weights), self.floats(layer.biases)
        fields = self._range_of(examples @ layer.weights.T + layer.biases)
        options, shape = schema.FullyConnectedOptionsT(), [1, len(layer.biases)]
        return self._dequantize(
            self.op("FULLY_CONNECTED", [tensor, weights, biases], options, shape, **fields)
        )

    def _dequantize(self, tensor: int) -> int:
        return self.op("DEQUANTIZE", [tensor]) if self._is_int8 else tensor

    def _integers(self, values: Floats, step: float, dtype: type) -> int:
        quantization = schema.QuantizationParametersT(scale=[step], zeroPoint=[0])
        integers: NDArray[Any] = np.rint(values / step).astype(dtype)
        return add_constant(self._model, integers, quantization=quantization)

    def _range_of(self, examples: Floats) -> dict[str, Any]:
        """Return the fields of a tensor that can hold such values."""
        if not self._is_int8:
            return {}
        low, high = _HEADROOM * min(examples.min(), 0), _HEADROOM * max(examples.max(), 1e-3)
        step = (high - low) / 255
        zero_point = round(-128 - low / step)
        quantization = schema.QuantizationParametersT(scale=[step], zeroPoint=[zero_point])
        return {"type": _INT8, "quantization": quantization}
