"""Import a user's float .tflite into the form that export starts from: raw pixels to logits."""

from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgecnn.runtime.card import RAW_PIXELS, InputRange
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import GREY_WEIGHTS, WEIGHTED_OPS, TfliteModel
from edgecnn.tflite.flatbuffer import (
    add_constant,
    add_tensor,
    make_op,
    op_kinds,
    pack,
    unpack,
    without_card,
)
from edgecnn.tflite.unfamiliarity import remove_unfamiliarity


def check_float(file: TfliteModel) -> None:
    """Refuse a file that is not float32 throughout."""
    dtypes = {np.dtype(tensor["dtype"]).name for tensor in (*file.inputs, *file.outputs)}
    if others := sorted({file.precision, *dtypes} - {"float32"}):
        raise InputError(f"{file.name} has {others[0]} in it already. Give the float32 file.")


def to_export_source(file: TfliteModel, pixel_range: InputRange) -> bytes:
    """Rewrite a file that takes `pixel_range` so that it takes raw RGB pixels and gives logits."""
    model = unpack(without_card(Path(file.name).read_bytes()))
    if len(model.subgraphs) > 1 or "CUSTOM" in op_kinds(model):
        raise InputError(
            f"{file.name} has control flow or ops that are not built into TFLite. Convert it "
            "again with a fixed input shape and TFLITE_BUILTINS alone."
        )
    [graph] = model.subgraphs
    remove_unfamiliarity(model)
    _remove_final_activation(model)
    if file.has_lone_sigmoid:
        _expand_to_two_logits(model)
    for tensor in graph.tensors:
        tensor.shapeSignature = None  # the batch is one photo
    _add_raw_pixel_input(model, pixel_range)
    model.signatureDefs = None
    return pack(model)


def count_parameters_and_macs(content: bytes) -> tuple[int, int]:
    """Count the parameters and multiply-accumulates of a file's convolutions and dense layers."""
    model = unpack(content)
    parameters = 0
    macs = 0
    tensors = model.subgraphs[0].tensors
    for op, kind in zip(model.subgraphs[0].operators, op_kinds(model), strict=True):
        if kind in WEIGHTED_OPS:
            sizes = [int(np.prod(tensors[index].shape)) for index in op.inputs[1:] if index >= 0]
            parameters += sum(sizes)
            macs += sizes[0] * int(np.prod(tensors[op.outputs[0]].shape[:-1]))
    return parameters, macs


def _remove_final_activation(model: Any) -> None:
    """Remove a classifier's softmax or sigmoid, even if reshapes follow it."""
    [graph] = model.subgraphs
    kinds = op_kinds(model)
    last = max(index for index, kind in enumerate(kinds) if kind not in ("RESHAPE", "SQUEEZE"))
    if len(graph.outputs) != 1 or kinds[last] not in ("SOFTMAX", "LOGISTIC"):
        return
    activation = graph.operators.pop(last)
    rewired = {activation.outputs[0]: activation.inputs[0]}
    graph.outputs = [rewired.get(index, index) for index in graph.outputs]
    for op in graph.operators[last:]:
        op.inputs = [rewired.get(index, index) for index in op.inputs]


def _expand_to_two_logits(model: Any) -> None:
    """Replace one logit z with (-z/2, z/2), whose softmax means the same as its sigmoid."""
    [graph] = model.subgraphs
    weights = add_constant(model, np.array([[-0.5], [0.5]], np.float32))
    inputs = [*graph.outputs, weights, add_constant(model, np.zeros(2, np.float32))]
    graph.outputs = [add_tensor(graph, [1, 2])]
    options = schema.FullyConnectedOptionsT()
    graph.operators.append(make_op(model, "FULLY_CONNECTED", inputs, graph.outputs, options))


def _add_raw_pixel_input(model: Any, pixel_range: InputRange) -> None:
    """Prepend a 1×1 convolution that rescales raw RGB pixels, and makes them grey if need be."""
    [graph] = model.subgraphs
    [image] = graph.inputs
    *shape, channels = graph.tensors[image].shape
    if (pixel_range, channels) == (RAW_PIXELS, 3):
        return

    mixing = np.eye(3) if channels == 3 else GREY_WEIGHTS.T
    black, white = (np.full(channels, end) for end in pixel_range)
    gains = (white - black)[:, np.newaxis] / 255
    kernel = add_constant(model, (gains * mixing).reshape(channels, 1, 1, 3).astype(np.float32))
    graph.inputs = [add_tensor(graph, [*shape, 3])]
    inputs = [*graph.inputs, kernel, add_constant(model, black.astype(np.float32))]
    options = schema.Conv2DOptionsT(strideW=1, strideH=1)
    graph.operators.insert(0, make_op(model, "CONV_2D", inputs, [image], options))
