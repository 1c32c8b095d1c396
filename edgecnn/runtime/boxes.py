"""Decode a detector's outputs into boxes, and compare boxes by their IoU.

A box is left, top, right and bottom, in pixels of the model's input.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from edgecnn.runtime.card import CENTRE_SIZE, DETECTION, EDGES, ModelCard, Preprocessing
from edgecnn.runtime.nms import nms

Floats = NDArray[np.float32]

# The score from which an object counts as found, unless validation or the user has chosen one.
MIN_SCORE = 0.25

# edgecnn's own detector has one grid, and codes its boxes as SSD does, against one square anchor.
STRIDE = 8
ANCHOR_SIZE = 32
CENTRE_SCALE = 8
SIZE_SCALE = 2
MAX_CODED_SIZE = 10  # a box of 4,700 pixels

# YOLO's is Ultralytics' value for validation, so that its mAP is the one that they report.
NMS_IOU = {EDGES: 0.7, CENTRE_SIZE: 0.5}

_MIN_SCORE_FOR_MAP = 0.001  # also Ultralytics' value
_MAX_BOXES_BEFORE_NMS = 5000


def own_detector_card(labels: Sequence[str], preprocessing: Preprocessing) -> ModelCard:
    """Return the least that decoding needs to know of edgecnn's own detector."""
    return ModelCard(
        tuple(labels), preprocessing, task=DETECTION, strides=(STRIDE,), box_coding=CENTRE_SIZE
    )


def decode_boxes(outputs: Sequence[Floats], card: ModelCard, min_score: float) -> Floats:
    """Return (N, 6) rows of class, score and box that survive NMS, with the best score first.

    `outputs` holds a coded box for each cell, and the (cells, classes) scores.
    """
    coded, scores = outputs
    flat_scores = scores.ravel()
    candidates = np.flatnonzero(flat_scores >= max(min_score, _MIN_SCORE_FOR_MAP))
    candidates = candidates[np.argsort(-flat_scores[candidates], kind="stable")]
    candidates = candidates[:_MAX_BOXES_BEFORE_NMS]
    cells, classes = np.divmod(candidates, scores.shape[1])
    grid = anchors(card.preprocessing.width, card.preprocessing.height, card.strides)
    rows = np.empty((len(cells), 6), np.float32)
    rows[:, 0] = classes
    rows[:, 1] = flat_scores[candidates]
    decode = _from_edges if card.box_coding == EDGES else _from_centre_and_size
    centres = grid.take(cells, axis=0)
    rows[:, 2:4], rows[:, 4:] = decode(coded.take(cells, axis=0), centres)
    return rows[nms(rows[:, 2:], classes, NMS_IOU[card.box_coding])]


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


def _from_centre_and_size(coded: Floats, cells: Floats) -> tuple[Floats, Floats]:
    """Return the top left and bottom right corners of (N, 4) boxes that are y, x, height, width."""
    centres = cells[:, :2] + coded[:, 1::-1] * (ANCHOR_SIZE / CENTRE_SCALE)
    halves = np.exp(np.minimum(coded[:, :1:-1], MAX_CODED_SIZE) / SIZE_SCALE) * (ANCHOR_SIZE / 2)
    return np.subtract(centres, halves), np.add(centres, halves)


def _from_edges(coded: Floats, cells: Floats) -> tuple[Floats, Floats]:
    """Return the same corners from the distances to the four edges, in strides.

    With several bins, each distance is the mean of a softmax over whole numbers, as in
    distribution focal loss (DFL).
    """
    bins = coded.shape[1] // 4
    to_edges = coded.reshape(len(coded), 4, bins)
    if bins > 1:
        weights = np.exp(to_edges - to_edges.max(axis=2, keepdims=True))
        to_edges = (weights @ np.arange(bins, dtype=np.float32)) / weights.sum(axis=2)
    to_edges = to_edges.reshape(len(coded), 4) * cells[:, 2:]
    return cells[:, :2] - to_edges[:, :2], cells[:, :2] + to_edges[:, 2:]


@lru_cache(maxsize=4)
def anchors(width: int, height: int, strides: tuple[int, ...]) -> Floats:
    """Return (cells, 3) rows of x, y and stride: row by row, and one stride after another."""
    cells = [
        ((x + 0.5) * stride, (y + 0.5) * stride, stride)
        for stride in strides
        for y in range(height // stride)
        for x in range(width // stride)
    ]
    return np.array(cells, np.float32)
