"""Turn a teacher's grid into targets for a student, whose grid may have another size."""

from typing import Any

import numpy as np
from keras import ops

from edgecnn.graph.graph import Array
from edgecnn.runtime.boxes import SIZE_SCALE

# A fainter score is background, whose box nobody has taught.
_LEAST_SCORE = 0.05


def teachers_targets(grid: Any, classes: list[int], shape: tuple[int, ...]) -> Any:
    """Return targets as `grid_targets` lays them out, with the teacher's scores for weights."""
    zoom = np.divide(shape[:2], grid.shape[1:3]).astype(np.float32)
    grid = ops.image.resize(grid, shape[:2])
    scores = ops.sigmoid(ops.take(grid, 4 + np.array(classes), axis=-1))
    centres, sizes = grid[..., :2] * zoom, grid[..., 2:4] + SIZE_SCALE * np.log(zoom)
    return ops.concatenate([centres, sizes, ops.where(scores < _LEAST_SCORE, 0.0, scores)], axis=-1)


def blend_targets(taught: Array, labels: Array, label_share: float) -> Array:
    """Mix the weights of the classes. A cell's box is its label's, if it has one."""
    blended = np.where(labels[..., 4:] < 0, 0, labels[..., 4:] - taught[..., 4:])
    is_labelled = labels[..., 4:].max(axis=-1, keepdims=True) > 0
    boxes = np.where(is_labelled, labels[..., :4], taught[..., :4])
    return np.concatenate([boxes, taught[..., 4:] + label_share * blended], axis=-1)
