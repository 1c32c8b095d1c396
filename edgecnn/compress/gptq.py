"""Move a layer's weights to the values that it is allowed, with as little effect as possible.

Weights move one input at a time, while those not yet moved make up for the error, as in GPTQ
(Frantar et al. 2022). Kernels are matrices here, with one column for each output channel.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from edgecnn.compress.reconstruction import LeastSquares, correct_bias
from edgecnn.graph.graph import Array, Node
from edgecnn.graph.kernels import add_bias, constant_response, kernel_matrix, set_kernel_matrix

# A row's position and its wanted values, to the values that it is allowed.
RowRounder: TypeAlias = Callable[[int, Array], Array]

INT8_LEVELS = np.linspace(-1, 1, 255, dtype=np.float32)
_ROWS_PER_BLOCK = 64


def level_rounder(columns: Array, levels: Array, zeros: NDArray[np.bool_]) -> RowRounder:
    """`levels` rise from -1 to 1, in units of each column's largest weight. `zeros` stay zero."""
    # The converter scales each channel by its largest weight, so that one must stay where it is.
    peaks, scale = np.abs(columns).argmax(axis=0), np.abs(columns).max(axis=0) + 1e-30
    signs = np.sign(columns[peaks, np.arange(len(peaks))])
    borders = (levels[:-1] + levels[1:]) / 2

    def snap(row: int, values: Array) -> Array:
        nearest = np.where(peaks == row, signs, levels[np.searchsorted(borders, values / scale)])
        return np.where(zeros[row], 0, nearest * scale)

    return snap


def refit_and_round(
    layer: Node, inputs: Array, shortfall: Array, rule: Callable[[Array], RowRounder]
) -> None:
    """`rule` is given the kernel that would be best if any value were allowed."""
    regression = LeastSquares.of(layer, inputs, shortfall)
    best = kernel_matrix(layer) + regression.best_change()
    regression.assign(layer, _with_feedback(best, regression.gram, rule(best)))


def round_to_int8(layer: Node, inputs: Array, shortfall: Array, *, keep_zeros: bool) -> None:
    before = kernel_matrix(layer)
    zeros = (before == 0) & keep_zeros
    if layer.kind != "DepthwiseConv2D" and layer.config.get("groups", 1) == 1:
        refit_and_round(
            layer, inputs, shortfall, lambda x: level_rounder(x * ~zeros, INT8_LEVELS, zeros)
        )
        return
    # Neighbouring pixels are alike, so what matters most is that each kernel keeps its sum.
    correct_bias(layer, inputs, shortfall)
    input_mean = inputs.mean(axis=0).reshape(-1, inputs.shape[-1]).mean(axis=0)
    add_bias(layer, constant_response(layer, input_mean))
    alike = np.eye(len(before), dtype=np.float32) + 2
    set_kernel_matrix(
        layer, _with_feedback(before, alike, level_rounder(before, INT8_LEVELS, zeros))
    )
    add_bias(layer, -constant_response(layer, input_mean))


def _with_feedback(columns: Array, gram: Array, snap: RowRounder) -> Array:
    feedback = scipy.linalg.cholesky(scipy.linalg.inv(gram)).astype(np.float32)
    feedback /= feedback.diagonal()[:, np.newaxis].copy()
    columns = columns.copy()
    # Errors reach later blocks in one matrix product, which is far faster than row by row.
    for start in range(0, len(columns), _ROWS_PER_BLOCK):
        end = min(start + _ROWS_PER_BLOCK, len(columns))
        errors = np.empty_like(columns[start:end])
        for row in range(start, end):
            allowed = snap(row, columns[row])
            errors[row - start], columns[row] = columns[row] - allowed, allowed
            columns[row + 1 : end] -= np.outer(feedback[row, row + 1 : end], errors[row - start])
        columns[end:] -= feedback[start:end, end:].T @ errors
    return columns
