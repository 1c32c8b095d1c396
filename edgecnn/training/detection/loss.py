"""The detector's loss, and its distance from another model. Tensors are (photos, rows, columns, n).

A score learns the IoU that its box reaches, by quality focal loss (Li et al. 2020), so the best
placed box ranks first. A box learns by generalised IoU (Rezatofighi et al. 2019).
"""

from collections import Counter
from typing import Any

import numpy as np
from keras import ops

from edgecnn.data.samples import Samples
from edgecnn.graph.graph import Array
from edgecnn.runtime.boxes import ANCHOR_SIZE, CENTRE_SCALE, MAX_CODED_SIZE, SIZE_SCALE, STRIDE
from edgecnn.training.detection.targets import SPREAD, SPREAD_IN_CELLS

_BOX_WEIGHT = 2
_SCORE_WEIGHT = 4
_MOST_CLASS_WEIGHT = 5  # against 1 for the commonest class
# A background logit matters a little even where both models are sure of it.
_LEAST_WEIGHT = 1e-3
# A change in a coded box, against the same change in a logit.
_BOX_IMPORTANCE = 3


def detection_loss(targets: Any, outputs: Any, class_weights: Array | float = 1.0) -> Any:
    """Return each photo's part of the loss. `targets` are from `grid_targets`."""
    closeness, logits = ops.relu(targets[..., 4:]), outputs[..., 4:]
    is_counted = ops.cast(targets[..., 4] >= 0, outputs.dtype)
    nearest = ops.max(closeness, axis=-1)
    # Small objects have few cells, and rare classes few objects, so each of theirs counts more.
    of_class = ops.max(closeness * class_weights, axis=-1) / ops.maximum(nearest, 1e-6)
    weights = ops.where(nearest > 0, of_class * _size_weights(targets[..., 2:4]), is_counted)

    iou, generalised_iou = _overlaps(targets[..., :4], outputs[..., :4])
    qualities = closeness * ops.stop_gradient(iou)[..., None]
    cross_entropy = ops.softplus(logits) - qualities * logits
    focal = ops.sum(cross_entropy * ops.square(ops.sigmoid(logits) - qualities), axis=-1)
    by_cell = weights * (_SCORE_WEIGHT * focal + _BOX_WEIGHT * nearest * (1 - generalised_iou))
    # Divided by the batch's mean, so that an empty photo counts as much as the background of any.
    total = ops.mean(ops.sum(weights * nearest, axis=(1, 2)))
    return ops.sum(by_cell, axis=(1, 2)) / ops.maximum(total, 1)


def balancing_weights(train: Samples) -> Array:
    """Weigh each class by the inverse square root of its objects. The mean object weighs 1."""
    found = Counter(box.label for photo in train.photos for box in photo.boxes or ())
    counts = np.array([max(1, found[name]) for name in train.classes])
    weights = np.minimum(np.sqrt(counts.max() / counts), _MOST_CLASS_WEIGHT)
    return np.asarray(weights / np.average(weights, weights=counts), np.float32)


def _size_weights(coded_sizes: Any) -> Any:
    """Return the inverse of the width, in cells, of the Gaussian of an object of each size."""
    cells = ops.exp(coded_sizes / SIZE_SCALE) * (ANCHOR_SIZE / STRIDE)
    spreads = ops.clip(SPREAD * cells, *SPREAD_IN_CELLS)
    return ops.rsqrt(spreads[..., 0] * spreads[..., 1])


def weighted_change(reference: Any, outputs: Any) -> Any:
    """Return the change in the outputs, scaled down where neither model sees an object."""
    scores = ops.stop_gradient(ops.sigmoid(ops.maximum(reference[..., 4:], outputs[..., 4:])))
    of_boxes = _BOX_IMPORTANCE * ops.repeat(ops.max(scores, axis=-1, keepdims=True), 4, axis=-1)
    weights = ops.concatenate([of_boxes, scores + _LEAST_WEIGHT], axis=-1)
    return weights * (outputs - reference)


def _overlaps(first: Any, second: Any) -> tuple[Any, Any]:
    """Return the IoU and the generalised IoU of two coded boxes in each cell."""
    sizes = [ops.exp(ops.minimum(x[..., 2:], MAX_CODED_SIZE) / SIZE_SCALE) for x in (first, second)]
    distances = ops.abs(first[..., :2] - second[..., :2]) / CENTRE_SCALE
    mean_sizes = (sizes[0] + sizes[1]) / 2
    inner = ops.relu(ops.minimum(mean_sizes - distances, ops.minimum(*sizes)))
    outer = ops.maximum(mean_sizes + distances, ops.maximum(*sizes))
    intersection, hull, *areas = (x[..., 0] * x[..., 1] for x in (inner, outer, *sizes))
    union = areas[0] + areas[1] - intersection
    return intersection / union, intersection / union - 1 + union / hull
