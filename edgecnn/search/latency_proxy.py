"""The latency proxy: an int8 file with a graph's ops and shapes, and random weights.

A search needs the latency and the size of about a hundred architectures. The converter takes ten
seconds for each, and writing the file directly takes a few hundredths. A test holds the proxy's ops
and bytes to those of a real export, for every model.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgecnn.compress.quantization.lowering import lower_graph
from edgecnn.compress.quantization.tensors import FUSES_A_RELU
from edgecnn.graph.fold import rescaling_of
from edgecnn.graph.graph import CONVOLUTIONS, LINEAR_KINDS, Graph, Node
from edgecnn.graph.kernels import output_count
from edgecnn.graph.simplify import simplify
from edgecnn.runtime.card import ModelCard
from edgecnn.tflite.flatbuffer import finish, make_op, pack

Shape = tuple[int, ...]

_TYPES = schema.TensorType
_FUSED = {"relu": schema.ActivationFunctionType.RELU, "relu6": schema.ActivationFunctionType.RELU6}
_PADDING = {"same": schema.Padding.SAME, "valid": schema.Padding.VALID}
_WEIGHT_SCALE = 1e-3
# Equalization gives the worst swishes a depthwise op each. Which they are depends on the weights.
_SWISH_REPAIR_SLOWDOWN = 1.18
_SWISH_REPAIR_BYTES_PER_OP = 400
# An int8 weight and an int32 bias, each with a float32 scale. Zero points are shared.
_SWISH_REPAIR_BYTES_PER_CHANNEL = 1 + 4 + 2 * 4


class LatencyProxy:
    """Writes one network's proxy file at any input size.

    `repair_slowdown` allows for the time that export's repairs may add. `repair_bytes` is the most
    that they can add to the file, which is when every swish needs them.
    """

    def __init__(self, graph: Graph) -> None:
        graph = graph.copy()
        simplify(graph)
        swishes = [node for node in graph.nodes if node.activation in ("silu", "hard_silu")]
        self.repair_slowdown = _SWISH_REPAIR_SLOWDOWN if swishes else 1.0
        self.repair_bytes = sum(
            _SWISH_REPAIR_BYTES_PER_OP + _SWISH_REPAIR_BYTES_PER_CHANNEL * output_count(producer)
            for producer in map(graph.producer, swishes)
            if producer and producer.kind in CONVOLUTIONS
        )
        self._global_maxima = {node.name for node in graph.of_kind("GlobalMaxPooling2D")}
        self._graph, _ = lower_graph(graph)
        self._fused_activations = {}
        for node in self._graph.of_kind("Activation"):
            producer = self._graph.producer(node)
            if node.activation in _FUSED and producer and producer.kind in FUSES_A_RELU:
                self._fused_activations[producer.name] = _FUSED[node.activation]
                self._graph.remove(node)

    def flatbuffer(self, card: ModelCard) -> bytes:
        """Return the .tflite file for this card's task and input."""
        file = _FileBuilder()
        shape = (1, card.preprocessing.height, card.preprocessing.width, 3)
        image = file.add_tensor(shape, _TYPES.UINT8, zero_point=0)
        tensors = {self._graph.input_name: file.add_op("QUANTIZE", [image], file.shape(image))}
        for node in self._graph.nodes:
            inputs = [tensors[name] for name in node.inputs]
            if node.name in self._global_maxima:  # its window follows the input's size
                node.config["pool_size"] = file.shape(inputs[0])[1:3]
            output = _add_node(file, node, inputs, self._fused_activations.get(node.name, 0))
            file.graph.tensors[output].name = f"model/{node.name}/op"  # as long as a real name
            tensors[node.name] = output
        int8_logits = tensors[self._graph.output_node.name]
        logits = file.add_op("DEQUANTIZE", [int8_logits], file.shape(int8_logits))
        file.graph.tensors[logits].type = _TYPES.FLOAT32
        file.graph.tensors[logits].quantization = None
        file.graph.inputs = [image]
        file.graph.outputs = [logits]
        return finish(pack(file.model), card)


class _FileBuilder:
    """A TFLite model under construction. Each `add_` method returns the index of a new tensor."""

    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(3, [], [self.graph], buffers=[schema.BufferT()], metadata=[])
        self._rng = np.random.default_rng(0)

    def shape(self, tensor: int) -> Shape:
        return tuple(self.graph.tensors[tensor].shape)

    def add_tensor(self, shape: Shape, dtype: int = _TYPES.INT8, zero_point: int = -128) -> int:
        quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[zero_point])
        self.model.buffers.append(schema.BufferT())
        buffer = len(self.model.buffers) - 1
        self.graph.tensors.append(schema.TensorT(shape, dtype, buffer, "", quantization))
        return len(self.graph.tensors) - 1

    def add_integers(self, values: Any) -> int:
        array = np.array(values, np.int32)
        index = self.add_tensor(array.shape, _TYPES.INT32)
        self.graph.tensors[index].quantization = None
        self.model.buffers[-1].data = array.ravel().view(np.uint8)
        return index

    def add_weights(self, shape: Shape, channel_axis: int, dtype: int = _TYPES.INT8) -> int:
        index = self.add_tensor(shape, dtype)
        channels = shape[channel_axis]
        self.graph.tensors[index].quantization = schema.QuantizationParametersT(
            scale=np.full(channels, _WEIGHT_SCALE, np.float32),
            zeroPoint=np.zeros(channels, np.int64),
            quantizedDimension=channel_axis,
        )
        values = self._rng.integers(-127, 128, math.prod(shape), np.int8)
        stored = values.astype(np.int32 if dtype == _TYPES.INT32 else np.int8)
        self.model.buffers[-1].data = stored.view(np.uint8)
        return index

    def add_op(self, kind: str, inputs: Sequence[int], shape: Shape, options: Any = None) -> int:
        output = self.add_tensor(shape)
        self.graph.operators.append(make_op(self.model, kind, inputs, [output], options))
        return output


def _add_node(file: _FileBuilder, node: Node, inputs: list[int], activation: int) -> int:
    """Add the op that the converter would make of a lowered node, and return its output."""
    shape = file.shape(inputs[0])
    config = node.config
    if node.kind in LINEAR_KINDS:
        return _add_linear(file, node, inputs[0], activation)
    if node.kind in ("Add", "Multiply", "Rescaling"):
        return _add_elementwise(file, node, inputs, activation)
    if node.activation == "sigmoid":
        gate = file.add_op("LOGISTIC", inputs, shape)
        file.graph.tensors[gate].quantization.scale = [1 / 256]
        return gate
    if node.activation == "leaky_relu":
        return file.add_op("LEAKY_RELU", inputs, shape, schema.LeakyReluOptionsT(0.2))
    if node.activation == "elu":
        return file.add_op("ELU", inputs, shape)
    if node.kind == "Concatenate":
        joined = (*shape[:-1], sum(file.shape(part)[-1] for part in inputs))
        return file.add_op("CONCATENATION", inputs, joined, schema.ConcatenationOptionsT(-1))
    if node.kind == "ZeroPadding2D":
        padding = np.array([(0, 0), *config["padding"], (0, 0)])
        padded = tuple((padding.sum(axis=1) + shape).tolist())
        return file.add_op("PAD", [*inputs, file.add_integers(padding)], padded)
    if node.kind == "GlobalAveragePooling2D":
        pooled = (1, 1, 1, shape[-1]) if config["keepdims"] else (1, shape[-1])
        options = schema.ReducerOptionsT(config["keepdims"])
        return file.add_op("MEAN", [*inputs, file.add_integers((1, 2))], pooled, options)
    if node.kind == "MaxPooling2D":
        window = config["pool_size"]
        options = schema.Pool2DOptionsT(_PADDING[config["padding"]], *config["strides"], *window)
        output_shape = _windowed_shape(shape, window, config, shape[-1])
        return file.add_op("MAX_POOL_2D", inputs, output_shape, options)
    if node.kind == "UpSampling2D":
        sides = np.multiply(shape[1:3], config["size"]).tolist()
        options = schema.ResizeBilinearOptionsT(halfPixelCenters=True)
        inputs = [*inputs, file.add_integers(sides)]
        return file.add_op("RESIZE_BILINEAR", inputs, (1, *sides, shape[-1]), options)
    if node.kind == "Flatten":
        flat = (1, math.prod(shape))
        return file.add_op("RESHAPE", [*inputs, file.add_integers(flat)], flat)
    kind = node.activation or node.kind
    raise ValueError(f"The latency proxy has no op for {node.name!r} ({kind}).")


def _add_elementwise(file: _FileBuilder, node: Node, inputs: list[int], activation: int) -> int:
    is_sum = node.kind == "Add"
    if node.kind == "Rescaling":  # once lowered, it either adds a constant or multiplies by one
        _, offset = rescaling_of(node)
        is_sum = bool(offset.any())
        inputs = [*inputs, file.add_weights((1,), 0)]
    shape = np.broadcast_shapes(*map(file.shape, inputs))
    if is_sum:
        return file.add_op("ADD", inputs, shape, schema.AddOptionsT(activation))
    return file.add_op("MUL", inputs, shape, schema.MulOptionsT(activation))


def _add_linear(file: _FileBuilder, node: Node, x: int, activation: int) -> int:
    shape = file.shape(x)
    outputs = output_count(node)
    bias = file.add_weights((outputs,), 0, _TYPES.INT32)
    if node.kind == "Dense":
        kernel = file.add_weights((outputs, shape[-1]), 0)
        options = schema.FullyConnectedOptionsT(activation)
        return file.add_op("FULLY_CONNECTED", [x, kernel, bias], (1, outputs), options)
    window = node.config["kernel_size"]
    geometry = (_PADDING[node.config["padding"]], *node.config["strides"])
    output_shape = _windowed_shape(shape, window, node.config, outputs)
    if node.kind == "DepthwiseConv2D":
        kernel = file.add_weights((1, *window, outputs), 3)
        options = schema.DepthwiseConv2DOptionsT(*geometry, 1, activation)
        return file.add_op("DEPTHWISE_CONV_2D", [x, kernel, bias], output_shape, options)
    kernel = file.add_weights((outputs, *window, shape[-1]), 0)
    options = schema.Conv2DOptionsT(*geometry, activation)
    return file.add_op("CONV_2D", [x, kernel, bias], output_shape, options)


def _windowed_shape(
    shape: Shape, window: Sequence[int], config: dict[str, Any], channels: int
) -> Shape:
    """Return the output shape of a convolution or a pooling."""
    borders = np.subtract(window, 1) * (config["padding"] == "valid")
    height, width = np.ceil((shape[1:3] - borders) / config["strides"]).astype(int).tolist()
    return 1, height, width, channels
