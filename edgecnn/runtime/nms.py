"""Non-maximum suppression (NMS), in NumPy because a board need not have OpenCV."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

# Both are Ultralytics' values for validation, so that the two mAPs can be compared.
IOU_THRESHOLD = 0.7
MAX_BOXES = 300


def nms(boxes: NDArray[np.float32], classes: NDArray[np.intp]) -> list[int]:
    """Apply greedy NMS within each class, and return the indices of the boxes that are kept.

    `boxes` is (N, 4): left, top, right and bottom, with the best score first. `classes` is (N,).
    """
    top_left, bottom_right = np.ascontiguousarray(boxes.T).reshape(2, 2, -1)
    widths, heights = bottom_right - top_left
    # IoU <= t is the same as intersection <= (area1 + area2) * t / (1 + t). This form takes a
    # third of the NumPy calls of `box_iou`, and those calls are most of the time here.
    allowed = widths * heights * np.float32(IOU_THRESHOLD / (1 + IOU_THRESHOLD))
    kept: list[int] = []
    is_candidate = np.ones(len(boxes), bool)
    while len(kept) < MAX_BOXES and is_candidate.any():
        best = int(is_candidate.argmax())
        kept.append(best)
        overlap_wh = np.minimum(bottom_right, bottom_right[:, best, None])
        overlap_wh -= np.maximum(top_left, top_left[:, best, None])
        intersection = overlap_wh[0] * np.maximum(overlap_wh[1], 0)
        is_candidate &= (intersection <= allowed + allowed[best]) | (classes != classes[best])
        is_candidate[best] = False
    return kept
