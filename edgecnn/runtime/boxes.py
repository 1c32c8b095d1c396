"""From a detector's outputs to boxes: left, top, right and bottom, in pixels of its input."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.nms import nms

Floats = NDArray[np.float32]

# What counts as found, unless the user says otherwise.
MIN_SCORE = 0.25

# These three are Ultralytics' for validation, so that the two mAPs can be compared.
_LEAST_SCORE = 0.001

_MOST_CANDIDATES = 5000


def decode_boxes(outputs: Sequence[Floats], card: ModelCard, min_score: float) -> Floats:
    """A row of class, score and box for each object, best first."""
    distances, scores = outputs
    candidates = np.flatnonzero(scores >= max(min_score, _LEAST_SCORE))
    order = np.argsort(-scores.ravel()[candidates], kind="stable")[:_MOST_CANDIDATES]
    cells, classes = np.divmod(candidates[order], scores.shape[1])
    boxes = _boxes_at(cells, distances, card)
    kept = nms(boxes, classes)
    return np.column_stack([classes, scores[cells, classes], boxes]).astype(np.float32)[kept]


def boxes_for_map(outputs: Sequence[Floats], card: ModelCard) -> list[list[float]]:
    """Down to the faintest, as mAP needs them."""
    rows = decode_boxes(outputs, card, 0).tolist()
    return [[int(kind), round(score, 5), *(round(x, 2) for x in box)] for kind, score, *box in rows]


def box_iou(first: Floats, second: Floats) -> Floats:
    """Intersection over union. The last axis holds the box, and the others broadcast."""
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(
        first[..., :2], second[..., :2]
    )
    np.maximum(sides, 0, out=sides)
    shared = sides[..., 0] * sides[..., 1]
    return np.asarray(shared / np.maximum(_area(first) + _area(second) - shared, 1e-9))


def _area(boxes: Floats) -> Floats:
    return np.asarray((boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1]))


def _boxes_at(cells: NDArray[np.intp], distances: Floats, card: ModelCard) -> Floats:
    """Each cell gives four distances from its centre, in cells; or logits over whole numbers."""
    bins = distances.shape[1] // 4
    reach = distances[cells].reshape(len(cells), 4, bins)
    if bins > 1:
        weights = np.exp(reach - reach.max(axis=2, keepdims=True))
        reach = (weights @ np.arange(bins, dtype=np.float32)) / weights.sum(axis=2)
    grid = _grid(card.preprocessing.width, card.preprocessing.height, card.strides)[cells]
    centres, reach = grid[:, :2], reach.reshape(len(cells), 4) * grid[:, 2:]
    return np.hstack([centres - reach[:, :2], centres + reach[:, 2:]])


@lru_cache(maxsize=4)
def _grid(width: int, height: int, strides: tuple[int, ...]) -> Floats:
    """The centre and the stride of each cell: row by row, one stride after another."""
    cells = [
        ((x + 0.5) * stride, (y + 0.5) * stride, stride)
        for stride in strides
        for y in range(height // stride)
        for x in range(width // stride)
    ]
    return np.array(cells, np.float32)
