"""Non-maximum suppression (NMS), in NumPy because a board need not have OpenCV."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

MAX_BOXES = 300  # Ultralytics' value, so that the two mAPs can be compared

# Boxes are compared with all the others this many at a time. NumPy's calls, and not the
# arithmetic, take most of the time, so a round for each box would be slow.
_BOXES_AT_ONCE = 64


def nms(boxes: NDArray[np.float32], classes: NDArray[np.intp], max_iou: float) -> list[int]:
    """Apply greedy NMS within each class, and return the indices of the boxes that are kept.

    `boxes` is (N, 4): left, top, right and bottom, with the best score first. `classes` is (N,).
    """
    columns = np.empty((5, len(boxes)), np.float32)
    columns[:4] = boxes.T
    left, top, right, bottom, allowed = columns
    # IoU <= t is the same as intersection <= (area1 + area2) * t / (1 + t).
    allowed[:] = (right - left) * (bottom - top) * np.float32(max_iou / (1 + max_iou))
    candidates = np.arange(len(boxes))
    kept: list[int] = []
    while len(candidates) and len(kept) < MAX_BOXES:
        best, others = columns[:, :_BOXES_AT_ONCE, np.newaxis], columns[:, np.newaxis]
        sides = np.minimum(best[2:4], others[2:4])
        sides -= np.maximum(best[:2], others[:2])
        # Where only one side is negative, so is the product.
        intersections = sides[0] * sides[1]
        intersections -= best[4]
        overlaps = (intersections > others[4]) & (sides[0] > 0)
        overlaps &= classes[:_BOXES_AT_ONCE, np.newaxis] == classes
        winners = _greedy(overlaps[:, :_BOXES_AT_ONCE])
        kept += candidates[winners].tolist()
        if len(candidates) <= _BOXES_AT_ONCE:
            break
        is_left = ~overlaps[winners].any(axis=0)
        is_left[:_BOXES_AT_ONCE] = False
        candidates, classes = candidates[is_left], classes[is_left]
        columns = columns.compress(is_left, axis=1)
    return kept[:MAX_BOXES]


def _greedy(overlaps: NDArray[np.bool_]) -> list[int]:
    """Keep each box that no kept one before it overlaps. Rows are read as Python's bit sets."""
    count = len(overlaps)
    bits = int.from_bytes(np.packbits(overlaps, axis=None, bitorder="little").tobytes(), "little")
    winners = []
    remaining = (1 << count) - 1
    while remaining:
        first = remaining & -remaining
        winners.append(first.bit_length() - 1)
        remaining &= ~(first | bits >> (winners[-1] * count))
    return winners
