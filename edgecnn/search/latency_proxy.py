"""An int8 file with a graph's ops and shapes and meaningless weights, to be timed and weighed.

The converter takes ten seconds for each file, and a search wants a hundred. This takes a few
hundredths. A test holds its ops and bytes to those of a real export, for every model.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgecnn.compress.quantization.lowering import lower_graph
from edgecnn.graph.fold import rescaling_of
from edgecnn.graph.graph import LINEAR_KINDS, Graph, Node
from edgecnn.graph.kernels import output_count
from edgecnn.graph.simplify import simplify
from edgecnn.tflite.flatbuffer import finish_classifier, pack

Shape = tuple[int, ...]

_OPS, _TYPES = schema.BuiltinOperator, schema.TensorType
_FUSED = {"relu": schema.ActivationFunctionType.RELU, "relu6": schema.ActivationFunctionType.RELU6}
_CAN_FUSE = (*LINEAR_KINDS, "Add", "Multiply", "Rescaling")
_PADDING = {"same": schema.Padding.SAME, "valid": schema.Padding.VALID}
_WEIGHT_SCALE = 1e-3
# Equalizing gives the worst swishes an op more each, and which they are depends on the weights.
_SWISH_REPAIR = 1.18


class LatencyProxy:
    def __init__(self, graph: Graph) -> None:
        graph = graph.copy()
        simplify(graph)
        swishes = [node for node in graph.nodes if node.activation in ("silu", "hard_silu")]
        self.slowdown_by_repair = _SWISH_REPAIR if swishes else 1.0
        self._graph, self._activations = lower_graph(graph)[0], {}
        for node in self._graph.of_kind("Activation"):
            before = self._graph.producer(node)
            if node.activation in _FUSED and before and before.kind in _CAN_FUSE:
                self._activations[before.name] = _FUSED[node.activation]
                self._graph.remove(node)

    def flatbuffer(self, size: int) -> bytes:
        """For square pictures of this side."""
        file = _File()
        image = file.tensor((1, size, size, 3), _TYPES.UINT8, zero_point=0)
        tensors = {self._graph.input_name: file.op(_OPS.QUANTIZE, [image], file.shape(image))}
        for node in self._graph.nodes:
            inputs = [tensors[name] for name in node.inputs]
            tensors[node.name] = _add(file, node, inputs, self._activations.get(node.name, 0))
            file.graph.tensors[-1].name = f"model/{node.name}/op"
        logits = file.op(_OPS.DEQUANTIZE, [len(file.graph.tensors) - 1], file.shape(-1))
        file.graph.tensors[logits].type, file.graph.tensors[logits].quantization = 0, None
        file.graph.inputs, file.graph.outputs = [image], [logits]
        return finish_classifier(pack(file.model))


class _File:
    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(3, [], [self.graph], buffers=[schema.BufferT()], metadata=[])
        self._rng = np.random.default_rng(0)

    def shape(self, tensor: int) -> Shape:
        return tuple(self.graph.tensors[tensor].shape)

    def tensor(self, shape: Shape, kind: int = _TYPES.INT8, zero_point: int = -128) -> int:
        quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[zero_point])
        self.model.buffers.append(schema.BufferT())
        buffer = len(self.model.buffers) - 1
        self.graph.tensors.append(schema.TensorT(shape, kind, buffer, "", quantization))
        return len(self.graph.tensors) - 1

    def integers(self, values: Any) -> int:
        array = np.array(values, np.int32)
        index = self.tensor(array.shape, _TYPES.INT32)
        self.graph.tensors[index].quantization = None
        self.model.buffers[-1].data = array.ravel().view(np.uint8)
        return index

    def weights(self, shape: Shape, channel_axis: int, kind: int = _TYPES.INT8) -> int:
        index, channels = self.tensor(shape, kind), shape[channel_axis]
        self.graph.tensors[index].quantization = schema.QuantizationParametersT(
            scale=np.full(channels, _WEIGHT_SCALE, np.float32),
            zeroPoint=np.zeros(channels, np.int64),
            quantizedDimension=channel_axis,
        )
        values = self._rng.integers(-127, 128, math.prod(shape), np.int8)
        self.model.buffers[-1].data = values.astype("i4" if kind == _TYPES.INT32 else "i1").view(
            "u1"
        )
        return index

    def op(self, code: int, inputs: Sequence[int], shape: Shape, options: Any = None) -> int:
        codes = [known.builtinCode for known in self.model.operatorCodes]
        if code not in codes:
            self.model.operatorCodes.append(schema.OperatorCodeT(code, builtinCode=code))
        kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        output = self.tensor(shape)
        place = [*codes, code].index(code)
        self.graph.operators.append(schema.OperatorT(place, inputs, [output], kind, options))
        return output


def _add(file: _File, node: Node, inputs: list[int], activation: int) -> int:
    shape, config = file.shape(inputs[0]), node.config
    if node.kind in LINEAR_KINDS:
        return _add_layer(file, node, inputs[0], activation)
    if node.kind in ("Add", "Multiply", "Rescaling"):
        adds = node.kind == "Add"
        if node.kind == "Rescaling":
            adds, inputs = bool(rescaling_of(node)[1].any()), [*inputs, file.weights((1,), 0)]
        options = (schema.AddOptionsT if adds else schema.MulOptionsT)(activation)
        widest = np.broadcast_shapes(*map(file.shape, inputs))
        return file.op(_OPS.ADD if adds else _OPS.MUL, inputs, widest, options)
    if node.activation == "sigmoid":
        gate = file.op(_OPS.LOGISTIC, inputs, shape)
        file.graph.tensors[gate].quantization.scale = [1 / 256]
        return gate
    if node.activation == "leaky_relu":
        return file.op(_OPS.LEAKY_RELU, inputs, shape, schema.LeakyReluOptionsT(0.2))
    if node.activation == "elu":
        return file.op(_OPS.ELU, inputs, shape)
    if node.kind == "Concatenate":
        joined = (*shape[:-1], sum(file.shape(part)[-1] for part in inputs))
        return file.op(_OPS.CONCATENATION, inputs, joined, schema.ConcatenationOptionsT(-1))
    if node.kind == "ZeroPadding2D":
        padding = np.array([(0, 0), *config["padding"], (0, 0)])
        padded = tuple((padding.sum(axis=1) + shape).tolist())
        return file.op(_OPS.PAD, [*inputs, file.integers(padding)], padded)
    if node.kind == "GlobalAveragePooling2D":
        pooled = (1, 1, 1, shape[-1]) if config["keepdims"] else (1, shape[-1])
        options = schema.ReducerOptionsT(config["keepdims"])
        return file.op(_OPS.MEAN, [*inputs, file.integers((1, 2))], pooled, options)
    if node.kind == "MaxPooling2D":
        window, padding = config["pool_size"], _PADDING[config["padding"]]
        options = schema.Pool2DOptionsT(padding, *config["strides"], *window)
        return file.op(_OPS.MAX_POOL_2D, inputs, _slid(shape, window, config, shape[-1]), options)
    if node.kind == "Flatten":
        flat = (1, math.prod(shape))
        return file.op(_OPS.RESHAPE, [*inputs, file.integers(flat)], flat)
    raise ValueError(f"There is no stand-in for {node.name!r} ({node.activation or node.kind}).")


def _add_layer(file: _File, node: Node, x: int, activation: int) -> int:
    shape, config, outputs = file.shape(x), node.config, output_count(node)
    bias = file.weights((outputs,), 0, _TYPES.INT32)
    if node.kind == "Dense":
        kernel = file.weights((outputs, shape[-1]), 0)
        options = schema.FullyConnectedOptionsT(activation)
        return file.op(_OPS.FULLY_CONNECTED, [x, kernel, bias], (1, outputs), options)
    window, geometry = config["kernel_size"], (_PADDING[config["padding"]], *config["strides"])
    if node.kind == "DepthwiseConv2D":
        code, kernel = _OPS.DEPTHWISE_CONV_2D, file.weights((1, *window, outputs), 3)
        options = schema.DepthwiseConv2DOptionsT(*geometry, 1, activation)
    else:
        code, kernel = _OPS.CONV_2D, file.weights((outputs, *window, shape[-1]), 0)
        options = schema.Conv2DOptionsT(*geometry, activation)
    return file.op(code, [x, kernel, bias], _slid(shape, window, config, outputs), options)


def _slid(shape: Shape, window: Sequence[int], config: dict[str, Any], channels: int) -> Shape:
    lost = window[0] - 1 if config["padding"] == "valid" else 0
    side = math.ceil((shape[1] - lost) / config["strides"][0])
    return 1, side, side, channels
