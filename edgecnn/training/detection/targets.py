"""Label assignment: turn a picture's boxes into what each cell of the grid should predict.

The cells near an object's centre learn it, weighted by a Gaussian, as in TTFNet (Liu et al. 2020).
The targets have the shape of the outputs, so a picture may hold any number of objects.
"""

import numpy as np
from numpy.typing import NDArray

from edgecnn.graph.graph import Array
from edgecnn.runtime.boxes import ANCHOR_SIZE, CENTRE_SCALE, SIZE_SCALE, STRIDE
from edgecnn.runtime.card import Preprocessing

IGNORED = -1  # in place of a cell's weights

# The Gaussian's deviation, as a share of the box's side, and its limits in cells.
SPREAD = 0.2
SPREAD_IN_CELLS = (0.5, 2.0)
_LEAST_WEIGHT = 0.1
_LEAST_SIDE = 2  # pixels


def grid_targets(
    boxes: NDArray[np.float64], class_count: int, preprocessing: Preprocessing
) -> Array:
    """Return (rows, columns, 4 + classes): a coded box, and its weight for the box's class.

    `boxes` is (boxes, 6): class, ignored, and four edges in pixels.
    """
    sides = preprocessing.height, preprocessing.width
    ys, xs = ((np.arange(side // STRIDE) + 0.5) * STRIDE for side in sides)
    targets = np.zeros((len(ys), len(xs), 4 + class_count), np.float32)
    for left, top, right, bottom in boxes[boxes[:, 1] == 1, 2:]:
        targets[np.ix_((top < ys) & (ys < bottom), (left < xs) & (xs < right))] = IGNORED
    boxes = boxes[boxes[:, 1] == 0]
    if not len(boxes):
        return targets

    starts, ends = boxes[:, [3, 2]], boxes[:, [5, 4]]  # as y and x
    centres, sizes = (starts + ends) / 2, np.maximum(ends - starts, _LEAST_SIDE)
    spreads = STRIDE * (SPREAD * sizes / STRIDE).clip(*SPREAD_IN_CELLS)
    by_row, by_column = (
        _gaussian(positions, centres[:, [axis]], spreads[:, [axis]])
        for axis, positions in enumerate((ys, xs))
    )
    weights = by_row[:, :, np.newaxis] * by_column[:, np.newaxis]
    rows, columns = np.nonzero(weights.max(axis=0) >= _LEAST_WEIGHT)
    weights = weights[:, rows, columns]
    owners = weights.argmax(axis=0)
    offsets = centres[owners] - np.column_stack([ys[rows], xs[columns]])
    targets[rows, columns] = 0
    targets[rows, columns, :2] = CENTRE_SCALE * offsets / ANCHOR_SIZE
    targets[rows, columns, 2:4] = SIZE_SCALE * np.log(sizes[owners] / ANCHOR_SIZE)
    targets[rows, columns, 4 + boxes[owners, 0].astype(int)] = weights.max(axis=0)
    return targets


def _gaussian(
    positions: NDArray[np.float64], centres: NDArray[np.float64], spreads: NDArray[np.float64]
) -> Array:
    """Return (boxes, positions). The nearest cell gets 1, however small the box is."""
    exponents = -0.5 * ((positions - centres) / spreads) ** 2
    return np.asarray(np.exp(exponents - exponents.max(axis=1, keepdims=True)), np.float32)
