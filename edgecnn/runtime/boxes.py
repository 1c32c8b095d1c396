"""Decode a YOLO detector's outputs into boxes, and compare boxes by their IoU.

A box is left, top, right and bottom, in pixels of the model's input.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.nms import nms

Floats = NDArray[np.float32]

# The score from which an object counts as found, unless the user says otherwise.
MIN_SCORE = 0.25

_MIN_SCORE_FOR_MAP = 0.001  # Ultralytics' value, so that the two mAPs can be compared
_MAX_BOXES_BEFORE_NMS = 5000


def decode_boxes(outputs: Sequence[Floats], card: ModelCard, min_score: float) -> Floats:
    """Return (N, 6) rows of class, score and box that survive NMS, with the best score first.

    `outputs` holds the (cells, 4 * bins) box distances and the (cells, classes) scores.
    """
    distances, scores = outputs
    candidates = np.flatnonzero(scores >= max(min_score, _MIN_SCORE_FOR_MAP))
    order = np.argsort(-scores.ravel()[candidates], kind="stable")[:_MAX_BOXES_BEFORE_NMS]
    cells, classes = np.divmod(candidates[order], scores.shape[1])
    boxes = _boxes_at(cells, distances, card)
    kept = nms(boxes, classes)
    return np.column_stack([classes, scores[cells, classes], boxes]).astype(np.float32)[kept]


def boxes_for_map(outputs: Sequence[Floats], card: ModelCard) -> list[list[float]]:
    """Return the rows of `decode_boxes` down to the faintest, as mAP needs, rounded for JSON."""
    return [
        [int(class_index), round(score, 5), *(round(edge, 2) for edge in box)]
        for class_index, score, *box in decode_boxes(outputs, card, 0).tolist()
    ]


def box_iou(first: Floats, second: Floats) -> Floats:
    """Return the intersection over union (IoU) of (..., 4) boxes. The other axes broadcast."""
    overlap_wh = np.minimum(first[..., 2:], second[..., 2:])
    overlap_wh = overlap_wh - np.maximum(first[..., :2], second[..., :2])
    np.maximum(overlap_wh, 0, out=overlap_wh)
    intersection = overlap_wh[..., 0] * overlap_wh[..., 1]
    union = _area(first) + _area(second) - intersection
    return np.asarray(intersection / np.maximum(union, 1e-9))


def _area(boxes: Floats) -> Floats:
    return np.asarray((boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1]))


def _boxes_at(cells: NDArray[np.intp], distances: Floats, card: ModelCard) -> Floats:
    """Return the (N, 4) boxes that these grid cells predict.

    Each cell gives the distances from its centre to the four edges, in strides. With several bins,
    each distance is the mean of a softmax over whole numbers, as in distribution focal loss (DFL).
    """
    bins = distances.shape[1] // 4
    to_edges = distances[cells].reshape(len(cells), 4, bins)
    if bins > 1:
        weights = np.exp(to_edges - to_edges.max(axis=2, keepdims=True))
        to_edges = (weights @ np.arange(bins, dtype=np.float32)) / weights.sum(axis=2)
    anchors = _anchors(card.preprocessing.width, card.preprocessing.height, card.strides)[cells]
    centres = anchors[:, :2]
    to_edges = to_edges.reshape(len(cells), 4) * anchors[:, 2:]
    return np.hstack([centres - to_edges[:, :2], centres + to_edges[:, 2:]])


@lru_cache(maxsize=4)
def _anchors(width: int, height: int, strides: tuple[int, ...]) -> Floats:
    """Return (cells, 3) rows of x, y and stride: row by row, and one stride after another."""
    cells = [
        ((x + 0.5) * stride, (y + 0.5) * stride, stride)
        for stride in strides
        for y in range(height // stride)
        for x in range(width // stride)
    ]
    return np.array(cells, np.float32)
