"""Edit and run ONNX graphs: symmetric int8 Q/DQ, as TensorRT takes it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from edgecnn.data.samples import Samples
from edgecnn.graph.graph import Array
from edgecnn.graph.names import INPUT, PROBABILITIES

_VALUES_PER_LAYER = 200_000
_SHRINKS = np.geomspace(1, 1 / 16, 25)
# A clipped value is usually a feature that matters, so it does more harm than its size says.
_CLIPPING_WEIGHT = 4


@dataclass(frozen=True)
class Convolution:
    output: str
    step: float  # of its input in int8
    error: float  # that rounding its input causes, as a share of its output's variance


def run_graph(
    model: onnx.ModelProto, photos: Samples, tensors: Sequence[str] | None = None
) -> Iterator[list[Array]]:
    """Photo by photo, with each node run as it is written."""
    options = onnxruntime.SessionOptions()
    # Fused into integer kernels, Q/DQ would be judged by this CPU's arithmetic and not the file's.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    for batch in photos.batches():
        for pixels in batch:
            yield session.run(tensors, {INPUT: pixels[np.newaxis].astype(np.float32)})


def with_softmax(logits: onnx.ModelProto, temperature: float) -> onnx.ModelProto:
    model = _copy(logits)
    graph, [output] = model.graph, model.graph.output
    graph.initializer.append(
        numpy_helper.from_array(np.array(temperature, np.float32), "temperature")
    )
    graph.node.append(helper.make_node("Div", [output.name, "temperature"], ["calibrated"]))
    graph.node.append(helper.make_node("Softmax", ["calibrated"], [PROBABILITIES], axis=-1))
    output.name = PROBABILITIES
    return model


def examine(model: onnx.ModelProto, photos: Samples) -> list[Convolution]:
    """Those with fixed weights, the one that int8 harms most first."""
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    nodes = [n for n in model.graph.node if n.op_type == "Conv" and n.input[1] in weights]
    tensors = list(dict.fromkeys(node.input[0] for node in nodes))
    if not tensors:
        return []
    exposed = _copy(model)
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors)
    rng, drawn = np.random.default_rng(0), {name: list[Array]() for name in tensors}
    peaks = dict.fromkeys(tensors, 1e-6)
    for outputs in run_graph(exposed, photos, tensors):
        for name, values in zip(tensors, outputs, strict=True):
            channels = values.reshape(values.shape[1], -1)
            count = _VALUES_PER_LAYER // len(photos) // len(channels) + 1
            drawn[name].append(channels[:, rng.integers(0, channels.shape[1], count)])
            peaks[name] = max(peaks[name], float(values.max()), -float(values.min()))
    found = [
        _best_step(
            node, weights[node.input[1]], np.hstack(drawn[node.input[0]]), peaks[node.input[0]]
        )
        for node in nodes
    ]
    return sorted(found, key=lambda convolution: -convolution.error)


def quantized(model: onnx.ModelProto, convolutions: Sequence[Convolution]) -> onnx.ModelProto:
    """Their inputs and weights pass through Q and DQ, with every zero point at 0."""
    result, steps = _copy(model), {own.output: own.step for own in convolutions}
    graph, nodes = result.graph, []
    weights = {tensor.name: tensor for tensor in model.graph.initializer}

    in_int8: dict[str, str] = {}

    def rounded(tensor: str, name: str, step: Array) -> str:
        parameters = [f"{name}/step", f"{name}/zero"]
        values: list[Any] = [np.asarray(step, np.float32), np.zeros(np.shape(step), np.int8)]
        graph.initializer.extend(map(numpy_helper.from_array, values, parameters))
        axis: dict[str, Any] = {"axis": 0} if np.ndim(step) else {}
        for kind, source, target in (
            ("QuantizeLinear", tensor, "q"),
            ("DequantizeLinear", f"{name}/q", "dq"),
        ):
            nodes.append(
                helper.make_node(kind, [source, *parameters], [f"{name}/{target}"], **axis)
            )
        return f"{name}/dq"

    for node in _copy(model).graph.node:
        if (name := node.output[0]) in steps:
            # Weights stay float in the file: TensorRT 8 takes no int8 constants.
            kernel = numpy_helper.to_array(weights[node.input[1]])
            peaks = np.abs(kernel).reshape(len(kernel), -1).max(axis=1)
            source = node.input[0]
            node.input[0] = in_int8[source] = rounded(
                source, f"{name}/input", np.array(steps[name])
            )
            node.input[1] = rounded(node.input[1], f"{name}/weights", peaks.clip(1e-9) / 127)
        elif node.op_type == "Add" and steps.keys() & {*node.input}:
            # TensorRT fuses a residual sum into its convolution only if the skip is int8 too.
            node.input[:] = [in_int8.get(tensor, tensor) for tensor in node.input]
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
    return result


def _best_step(node: onnx.NodeProto, kernel: Array, values: Array, peak: float) -> Convolution:
    """`values` is (channels, places). `kernel` is (outputs, inputs of its group, height, width)."""
    groups = len(values) // kernel.shape[1]
    gains = np.square(kernel).sum(axis=(2, 3)).reshape(groups, -1, kernel.shape[1])

    def through(per_channel: Array) -> Array:
        return np.asarray(gains @ per_channel.reshape(groups, -1, 1)).ravel()

    signal = through(values.var(axis=1))
    signal += 0.01 * signal.mean() + 1e-12  # a dead channel has nothing to lose

    def error(limit: float) -> float:
        clipped = values.clip(-limit, limit)
        rounding = np.round(clipped * (127 / limit)) * (limit / 127) - clipped
        squares = np.square(rounding) + _CLIPPING_WEIGHT * np.square(values - clipped)
        return float((through(squares.mean(axis=1)) / signal).mean())

    least, limit = min((error(peak * shrink), peak * shrink) for shrink in _SHRINKS.tolist())
    return Convolution(node.output[0], limit / 127, least)


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy
