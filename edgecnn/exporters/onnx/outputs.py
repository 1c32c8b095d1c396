"""Give an ONNX model the outputs that the .tflite files have."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgecnn.exporters.onnx.qdq import copied
from edgecnn.graph.names import BOXES, PROBABILITIES, SCORES
from edgecnn.runtime.boxes import anchors
from edgecnn.runtime.card import DETECTION, ModelCard


def with_outputs(model: onnx.ModelProto, card: ModelCard, temperature: float) -> onnx.ModelProto:
    """Return a copy that gives probabilities, or boxes and scores, with the card's offsets."""
    model = copied(model)
    graph = model.graph
    [output] = graph.output

    def append(kind: str, source: str, name: str, *constants: Any, **attributes: Any) -> str:
        names = [f"{name}/{number}" for number in range(len(constants))]
        graph.initializer.extend(map(numpy_helper.from_array, map(np.array, constants), names))
        graph.node.append(helper.make_node(kind, [source, *names], [name], **attributes))
        return name

    def shifted(logits: str) -> str:
        offsets = np.array(card.logit_offsets, np.float32)
        return append("Add", logits, "shifted", offsets) if len(offsets) else logits

    classes = len(card.labels)
    if card.task == DETECTION:
        count = len(anchors(card.preprocessing.width, card.preprocessing.height, card.strides))
        cells = append("Reshape", output.name, "cells", [1, count, 4 + classes])
        append("Slice", cells, BOXES, [0], [4], [2])
        append(
            "Sigmoid",
            shifted(append("Slice", cells, "cell_logits", [4], [4 + classes], [2])),
            SCORES,
        )
        shapes = {BOXES: [1, count, 4], SCORES: [1, count, classes]}
    else:
        calibrated = append("Div", shifted(output.name), "calibrated", np.float32(temperature))
        shapes = {append("Softmax", calibrated, PROBABILITIES, axis=-1): [1, classes]}
    del graph.output[:]
    for name, shape in shapes.items():
        graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    return model
