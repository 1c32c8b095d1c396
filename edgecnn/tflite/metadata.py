"""Write TFLite's standard model metadata, which MediaPipe and the Task Library read.

Neither library's writer works beside this TensorFlow, so the few tables are built here. Each
number is a field's slot in metadata_schema.fbs or object_detector_metadata_schema.fbs.
"""

from typing import Any, NamedTuple

import flatbuffers
import numpy as np

from edgecnn.graph.names import INPUT, PROBABILITIES, UNFAMILIARITY
from edgecnn.runtime.boxes import ANCHOR_SIZE, CENTRE_SCALE, SIZE_SCALE, anchors
from edgecnn.runtime.card import LABELS_NAME, UNFAMILIAR_LABEL_NAME, ModelCard
from edgecnn.runtime.metadata import AXIS_LABELS, NORMALIZATION
from edgecnn.runtime.metadata import METADATA_NAME as METADATA_NAME

_FEATURE_CONTENT = 1
_IMAGE_CONTENT = 2
_BOX_CONTENT = 3
_BOUNDARIES = 1
_RGB = 1


class _Byte(NamedTuple):
    """An enum, a union's type or a boolean."""

    value: int


def classifier_metadata(*, unfamiliarity: bool = False) -> bytes:
    """Build the metadata of a classifier that takes raw RGB pixels and holds its labels.

    MediaPipe wants an entry for every output, and filters by class only if each has labels.
    """
    outputs = [_output(PROBABILITIES, LABELS_NAME)]
    if unfamiliarity:
        outputs.append(_output(UNFAMILIARITY, UNFAMILIAR_LABEL_NAME))
    return _model({3: outputs}, "1.0.0")


def detector_metadata(card: ModelCard) -> bytes:
    """Build the metadata with which MediaPipe decodes the boxes of edgecnn's own detector."""
    width, height = card.preprocessing.width, card.preprocessing.height
    cells = [
        {0: x / width, 1: y / height, 2: ANCHOR_SIZE / width, 3: ANCHOR_SIZE / height}
        for x, y, _ in anchors(width, height, card.strides).tolist()
    ]
    counts = {0: len(card.labels), 1: len(cells), 2: 4, 5: 2}
    scales = dict(zip((6, 7, 8, 9), map(float, 2 * [CENTRE_SCALE] + 2 * [SIZE_SCALE]), strict=True))
    decoding = {**counts, **scales, 10: _Byte(True)}  # sizes are logarithms
    options = _serialize({0: "1.0.0", 1: {0: {0: cells}}, 2: decoding}, b"V001")
    # Once they are decoded, the boxes are top, left, bottom and right, as fractions.
    boxes = {0: np.array([1, 0, 3, 2], np.uint32), 1: _Byte(_BOUNDARIES)}
    outputs = [
        {0: "location", 3: {0: _Byte(_BOX_CONTENT), 1: boxes}},
        _output("score", LABELS_NAME),
    ]
    custom = {0: "DETECTOR_METADATA", 1: np.frombuffer(options, np.uint8)}
    return _model({3: outputs, 9: [custom]}, "1.5.0")


def _output(name: str, labels_file: str) -> dict[int, Any]:
    return {
        0: name,
        3: {0: _Byte(_FEATURE_CONTENT), 1: {}},
        6: [{0: labels_file, 2: _Byte(AXIS_LABELS)}],
    }


def _model(subgraph: dict[int, Any], parser_version: str) -> bytes:
    # The graph takes pixels as they are: a mean of 0 and a standard deviation of 1.
    mean, std = (np.array([x], np.float32) for x in (0, 1))
    image = {
        0: INPUT,
        3: {0: _Byte(_IMAGE_CONTENT), 1: {0: _Byte(_RGB)}},
        4: [{0: _Byte(NORMALIZATION), 1: {0: mean, 1: std}}],
    }
    return _serialize({0: "edgecnn", 3: [{2: [image], **subgraph}], 7: parser_version}, b"M001")


def _serialize(root: dict[int, Any], identifier: bytes) -> bytes:
    """Write nested tables, which are dictionaries by slot, as a flatbuffer."""
    builder = flatbuffers.Builder()

    def offset_of(value: Any) -> Any:
        if isinstance(value, str):
            return builder.CreateString(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        if isinstance(value, list):
            items = list(map(offset_of, value))
            builder.StartVector(4, len(items), 4)
            for item in reversed(items):
                builder.PrependUOffsetTRelative(item)
            return builder.EndVector()
        scalars = {slot: x for slot, x in value.items() if isinstance(x, _Byte | int | float)}
        offsets = {slot: offset_of(x) for slot, x in value.items() if slot not in scalars}
        builder.StartObject(1 + max(value, default=0))
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, x in scalars.items():
            if isinstance(x, _Byte):
                builder.PrependUint8Slot(slot, x.value, 0)
            elif isinstance(x, int):
                builder.PrependInt32Slot(slot, x, 0)
            else:
                builder.PrependFloat32Slot(slot, x, 0)
        return builder.EndObject()

    builder.Finish(offset_of(root), file_identifier=identifier)
    return bytes(builder.Output())
