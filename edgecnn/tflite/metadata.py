"""TFLite's standard model metadata, which MediaPipe and the Task Library read.

Neither library's writer works beside this TensorFlow, so the few tables are built here. Each
number is a field's place in metadata_schema.fbs.
"""

from typing import Any

import flatbuffers
import numpy as np

from edgecnn.graph.names import INPUT, PROBABILITIES
from edgecnn.runtime.card import LABELS_NAME
from edgecnn.runtime.metadata import AXIS_LABELS, NORMALIZATION
from edgecnn.runtime.metadata import METADATA_NAME as METADATA_NAME

_FEATURES, _IMAGE = 1, 2  # kinds of content
_RGB = 1


def classifier_metadata() -> bytes:
    builder = flatbuffers.Builder()

    def table(parts: dict[int, int], choices: dict[int, int] | None = None) -> Any:
        builder.StartObject(8)
        for place, offset in parts.items():
            builder.PrependUOffsetTRelativeSlot(place, offset, 0)
        for place, choice in (choices or {}).items():
            builder.PrependUint8Slot(place, choice, 0)
        return builder.EndObject()

    def only(offset: int) -> Any:
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    text = builder.CreateString
    # The graph takes pixels as they are: a mean of 0 and a spread of 1.
    mean, spread = (builder.CreateNumpyVector(np.array([x], np.float32)) for x in (0, 1))
    unchanged = table({1: table({0: mean, 1: spread})}, {0: NORMALIZATION})
    picture = table({1: table({}, {0: _RGB})}, {0: _IMAGE})
    image = table({0: text(INPUT), 3: picture, 4: only(unchanged)})
    labels = table({0: text(LABELS_NAME)}, {2: AXIS_LABELS})
    features = table({1: table({})}, {0: _FEATURES})
    scores = table({0: text(PROBABILITIES), 3: features, 6: only(labels)})
    subgraph = table({2: only(image), 3: only(scores)})
    model = table({0: text("edgecnn"), 3: only(subgraph), 7: text("1.0.0")})
    builder.Finish(model, file_identifier=b"M001")
    return bytes(builder.Output())
