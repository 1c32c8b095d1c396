"""Quantize an ONNX model as TensorRT takes it: symmetric int8, marked by Q/DQ pairs.

A Q/DQ pair is a QuantizeLinear node followed by a DequantizeLinear node. Only convolutions get
them. Activations here are channels-first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from edgecnn.compress.quantization.observer import ActivationObserver, Observation
from edgecnn.data.samples import Samples
from edgecnn.graph.graph import Array
from edgecnn.graph.names import INPUT

_VALUES_PER_TENSOR = 200_000
# The range search tries these fractions of a tensor's largest magnitude.
_RANGE_FRACTIONS = np.geomspace(1, 1 / 16, 25)
# A clipped value is usually a feature that matters, so it does more harm than its size says.
_CLIPPING_WEIGHT = 4


@dataclass(frozen=True)
class Convolution:
    """A calibrated convolution."""

    output: str  # the name of its output tensor
    input_scale: float  # the size of one int8 step
    error: float  # that quantizing its input causes, as a fraction of its output's variance


def run_onnx(
    model: onnx.ModelProto, photos: Samples, tensors: Sequence[str] | None = None
) -> Iterator[list[Array]]:
    """Yield the named outputs (by default all) for each photo, as a batch of one."""
    options = onnxruntime.SessionOptions()
    # Fused into integer kernels, Q/DQ would be judged by this CPU's arithmetic and not the file's.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    for batch in photos.batches():
        for pixels in batch:
            yield session.run(tensors, {INPUT: pixels[np.newaxis].astype(np.float32)})


def calibrate_convolutions(model: onnx.ModelProto, photos: Samples) -> list[Convolution]:
    """Choose an input scale for each convolution with fixed weights. The most harmed is first."""
    weights = _constants(model)
    nodes = [
        node for node in model.graph.node if node.op_type == "Conv" and node.input[1] in weights
    ]
    if not nodes:
        return []
    inputs = list(dict.fromkeys(node.input[0] for node in nodes))
    observations = _observe_activations(model, inputs, photos)
    convolutions = [
        _search_scale(node.output[0], weights[node.input[1]], observations[node.input[0]])
        for node in nodes
    ]
    return sorted(convolutions, key=lambda convolution: -convolution.error)


def insert_qdq(model: onnx.ModelProto, convolutions: Sequence[Convolution]) -> onnx.ModelProto:
    """Return a copy with Q/DQ on these convolutions' inputs and weights. Every zero point is 0."""
    input_scales = {convolution.output: convolution.input_scale for convolution in convolutions}
    weights = _constants(model)
    quantized = copied(model)
    graph = quantized.graph
    del graph.node[:]
    dequantized: dict[str, str] = {}  # by tensor, its name after Q/DQ
    for node in copied(model).graph.node:
        name = node.output[0]
        if name in input_scales:
            source, kernel = node.input[:2]
            dequantized[source] = _append_qdq(graph, source, f"{name}/input", input_scales[name])
            node.input[0] = dequantized[source]
            # Weights stay float in the file: TensorRT 8 takes no int8 constants.
            peaks = np.abs(weights[kernel]).reshape(len(weights[kernel]), -1).max(axis=1)
            node.input[1] = _append_qdq(graph, kernel, f"{name}/weights", peaks.clip(1e-9) / 127)
        elif node.op_type == "Add" and input_scales.keys() & {*node.input}:
            # TensorRT fuses a residual sum into its convolution only if the skip is int8 too.
            node.input[:] = [dequantized.get(tensor, tensor) for tensor in node.input]
        graph.node.append(node)
    return quantized


def _append_qdq(graph: onnx.GraphProto, tensor: str, prefix: str, scale: float | Array) -> str:
    """Append a Q/DQ pair and name its output. An array of scales has one for each channel."""
    scales = numpy_helper.from_array(np.asarray(scale, np.float32), f"{prefix}/step")
    zeros = numpy_helper.from_array(np.zeros(np.shape(scale), np.int8), f"{prefix}/zero")
    graph.initializer.extend([scales, zeros])
    axis: dict[str, Any] = {"axis": 0} if np.ndim(scale) else {}
    for kind, source, target in (
        ("QuantizeLinear", tensor, f"{prefix}/q"),
        ("DequantizeLinear", f"{prefix}/q", f"{prefix}/dq"),
    ):
        inputs = [source, scales.name, zeros.name]
        graph.node.append(helper.make_node(kind, inputs, [target], **axis))
    return f"{prefix}/dq"


def _observe_activations(
    model: onnx.ModelProto, tensors: list[str], photos: Samples
) -> dict[str, Observation]:
    exposed = copied(model)
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors)
    observer = ActivationObserver[str](len(photos), _VALUES_PER_TENSOR, with_replacement=True)
    for outputs in run_onnx(exposed, photos, tensors):
        for name, values in zip(tensors, outputs, strict=True):
            observer.record(name, np.moveaxis(values, 1, -1))
    return observer.observations()


def _search_scale(output: str, kernel: Array, inputs: Observation) -> Convolution:
    """Find the symmetric input range that least disturbs a convolution's output (MSE search).

    `kernel` is (outputs, inputs of one group, height, width).
    """
    values = np.ascontiguousarray(inputs.values.T)  # (channels, samples)
    groups = len(values) // kernel.shape[1]
    gains = np.square(kernel).sum(axis=(2, 3)).reshape(groups, -1, kernel.shape[1])

    def output_variance(input_variance: Array) -> Array:
        return np.asarray(gains @ input_variance.reshape(groups, -1, 1)).ravel()

    signal = output_variance(values.var(axis=1))
    signal += 0.01 * signal.mean() + 1e-12  # a dead channel has nothing to lose

    def relative_error(limit: float) -> float:
        clipped = values.clip(-limit, limit)
        rounding = np.round(clipped * (127 / limit)) * (limit / 127) - clipped
        squares = np.square(rounding) + _CLIPPING_WEIGHT * np.square(values - clipped)
        return float((output_variance(squares.mean(axis=1)) / signal).mean())

    low, high = inputs.extent
    limits = max(-low, high, 1e-6) * _RANGE_FRACTIONS
    error, limit = min((relative_error(limit), limit) for limit in limits.tolist())
    return Convolution(output, limit / 127, error)


def _constants(model: onnx.ModelProto) -> dict[str, Array]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def copied(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy
