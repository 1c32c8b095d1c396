"""Write TFLite's standard model metadata, which MediaPipe and the Task Library read.

Neither library's writer works beside this TensorFlow, so the few tables are built here. Each
number is a field's slot in metadata_schema.fbs.
"""

from typing import Any

import flatbuffers
import numpy as np

from edgecnn.graph.names import INPUT, PROBABILITIES, UNFAMILIARITY
from edgecnn.runtime.card import LABELS_NAME, UNFAMILIAR_LABEL_NAME
from edgecnn.runtime.metadata import AXIS_LABELS, NORMALIZATION
from edgecnn.runtime.metadata import METADATA_NAME as METADATA_NAME

_FEATURE_CONTENT = 1
_IMAGE_CONTENT = 2
_RGB = 1


def classifier_metadata(*, unfamiliarity: bool = False) -> bytes:
    """Build the metadata of a classifier that takes raw RGB pixels and holds its labels.

    MediaPipe wants an entry for every output, and filters by class only if each has labels.
    """
    builder = flatbuffers.Builder()

    def table(offsets: dict[int, int], enums: dict[int, int] | None = None) -> Any:
        builder.StartObject(8)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, value in (enums or {}).items():
            builder.PrependUint8Slot(slot, value, 0)
        return builder.EndObject()

    def vector_of(*offsets: int) -> Any:
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    text = builder.CreateString
    # The graph takes pixels as they are: a mean of 0 and a standard deviation of 1.
    mean, std = (builder.CreateNumpyVector(np.array([x], np.float32)) for x in (0, 1))
    normalization = table({1: table({0: mean, 1: std})}, {0: NORMALIZATION})
    image_content = table({1: table({}, {0: _RGB})}, {0: _IMAGE_CONTENT})
    image = table({0: text(INPUT), 3: image_content, 4: vector_of(normalization)})
    label_files = {PROBABILITIES: LABELS_NAME}
    if unfamiliarity:
        label_files[UNFAMILIARITY] = UNFAMILIAR_LABEL_NAME
    feature_content = table({1: table({})}, {0: _FEATURE_CONTENT})
    outputs = []
    for name, file in label_files.items():
        labels = table({0: text(file)}, {2: AXIS_LABELS})
        outputs.append(table({0: text(name), 3: feature_content, 6: vector_of(labels)}))
    subgraph = table({2: vector_of(image), 3: vector_of(*outputs)})
    model = table({0: text("edgecnn"), 3: vector_of(subgraph), 7: text("1.0.0")})
    builder.Finish(model, file_identifier=b"M001")
    return bytes(builder.Output())
