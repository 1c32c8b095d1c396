"""Write a model as a C array and its header."""

from collections.abc import Sequence

from edgecnn.runs.folder import C_FILE, HEADER_FILE
from edgecnn.runtime.boxes import ANCHOR_SIZE, CENTRE_SCALE, NMS_IOU, SIZE_SCALE, STRIDE
from edgecnn.runtime.card import CENTRE_SIZE, CLASSIFICATION, DETECTION, ModelCard

_BYTES_PER_LINE = 16
_UNESCAPED = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 _-.,:()")

_HEADER = """\
/* An int8 {kind} for TFLite Micro, written by edgecnn.
 * In: one picture of uint8 RGB, row by row, resized by "{resize}".
 * Out: {outputs_text}
 * Ops: {ops}. */
#ifndef EDGECNN_MODEL_H
#define EDGECNN_MODEL_H

#define EDGECNN_MODEL_BYTES {size}
/* As measured in a 64-bit build with reference kernels. Check it on the target. */
#define EDGECNN_ARENA_BYTES {arena}
#define EDGECNN_INPUT_WIDTH {width}
#define EDGECNN_INPUT_HEIGHT {height}
#define EDGECNN_CLASS_COUNT {classes}
{constants}
#ifdef __cplusplus
extern "C" {{
#endif

extern const unsigned char edgecnn_model[EDGECNN_MODEL_BYTES];
extern const char *const edgecnn_labels[EDGECNN_CLASS_COUNT]; /* UTF-8 */

#ifdef __cplusplus
}}
#endif
#endif
"""

_CLASSIFIER = """\
/* An answer with a lower score is unsure. */
#define EDGECNN_UNSURE_BELOW {threshold:.6f}f
/* If there are 2, the second is one float, which is over 1 for an unfamiliar picture. */
#define EDGECNN_OUTPUT_COUNT {outputs}
"""

_DETECTOR = f"""\
/* Cells are listed row by row. For a cell's four floats y, x, h and w, in pixels of the input:
 *   centre = ((row + 0.5) * STRIDE + y * CENTRE_STEP, (column + 0.5) * STRIDE + x * CENTRE_STEP)
 *   height = ANCHOR_SIZE * exp(h / SIZE_SCALE), and the width likewise.
 * Keep the boxes that score MIN_SCORE or more, and apply NMS within each class. */
#define EDGECNN_STRIDE {STRIDE}
#define EDGECNN_CENTRE_STEP {ANCHOR_SIZE / CENTRE_SCALE}f
#define EDGECNN_ANCHOR_SIZE {ANCHOR_SIZE:.1f}f
#define EDGECNN_SIZE_SCALE {SIZE_SCALE:.1f}f
#define EDGECNN_MIN_SCORE {{threshold:.6f}}f
#define EDGECNN_NMS_IOU {NMS_IOU[CENTRE_SIZE]}f
"""

# What the model is, its outputs, and its own constants.
_BY_TASK = {
    CLASSIFICATION: ("classifier", "float probabilities.", _CLASSIFIER),
    DETECTION: ("detector", "four floats of a box for each cell, then its scores.", _DETECTOR),
}

_SOURCE = """\
#include "{header}"

const char *const edgecnn_labels[EDGECNN_CLASS_COUNT] = {{
{labels}
}};

#ifdef __cplusplus
alignas(16)
#else
_Alignas(16)
#endif
const unsigned char edgecnn_model[EDGECNN_MODEL_BYTES] = {{
{rows}
}};
"""


def c_files(
    flatbuffer: bytes, card: ModelCard, arena_bytes: int, ops: Sequence[str], output_count: int
) -> dict[str, bytes]:
    """Return the content of the header and the source file, by name."""
    kind, outputs_text, constants = _BY_TASK[card.task]
    header = _HEADER.format(
        kind=kind,
        outputs_text=outputs_text,
        resize=card.preprocessing.resize,
        ops=", ".join(ops),
        size=len(flatbuffer),
        arena=arena_bytes,
        width=card.preprocessing.width,
        height=card.preprocessing.height,
        classes=len(card.labels),
        constants=constants.format(outputs=output_count, threshold=card.unsure.threshold),
    )
    starts = range(0, len(flatbuffer), _BYTES_PER_LINE)
    rows = (flatbuffer[start : start + _BYTES_PER_LINE].hex(",") for start in starts)
    source = _SOURCE.format(
        header=HEADER_FILE,
        labels="\n".join(f"    {c_string(label)}," for label in card.labels),
        rows="\n".join(f"    0x{row.replace(',', ', 0x')}," for row in rows),
    )
    return {HEADER_FILE: header.encode(), C_FILE: source.encode()}


def c_string(text: str) -> str:
    """Quote text as a C literal. Escapes are octal, since hex would swallow the digits after it."""
    characters = (chr(byte) if byte in _UNESCAPED else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(characters)}"'
