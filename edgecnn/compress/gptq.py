"""GPTQ rounding (Frantar et al. 2022): constrain a layer's weights while keeping its outputs.

The weights of one input are rounded at a time, and those that are not yet rounded make up for the
error. The same method serves int8, clustering and sparsity, which differ only in what "rounding"
means. Kernels are matrices here, of shape (inputs, output channels).
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from edgecnn.compress.reconstruction import LeastSquares, correct_bias
from edgecnn.graph.graph import Array, Node
from edgecnn.graph.kernels import add_bias, constant_response, kernel_matrix, set_kernel_matrix

# Takes a row's index and its weights, (output channels,), and returns the nearest allowed ones.
RowRounder: TypeAlias = Callable[[int, Array], Array]

INT8_LEVELS = np.linspace(-1, 1, 255, dtype=np.float32)
_ROWS_PER_BLOCK = 64


def gptq_round(kernel: Array, gram: Array, round_row: RowRounder) -> Array:
    """Return the kernel rounded row by row, with each row's error passed on to the later rows.

    `gram`, (inputs, inputs), is the Hessian of the layer's squared output error: X^T X.
    """
    feedback = scipy.linalg.cholesky(scipy.linalg.inv(gram)).astype(np.float32)
    feedback /= feedback.diagonal()[:, np.newaxis].copy()
    kernel = kernel.copy()
    # Errors reach later blocks in one matrix product, which is far faster than row by row.
    for start in range(0, len(kernel), _ROWS_PER_BLOCK):
        end = min(start + _ROWS_PER_BLOCK, len(kernel))
        errors = np.empty_like(kernel[start:end])
        for row in range(start, end):
            rounded = round_row(row, kernel[row])
            errors[row - start] = kernel[row] - rounded
            kernel[row] = rounded
            kernel[row + 1 : end] -= np.outer(feedback[row, row + 1 : end], errors[row - start])
        kernel[end:] -= feedback[start:end, end:].T @ errors
    return kernel


def level_rounder(kernel: Array, levels: Array, zeros: NDArray[np.bool_]) -> RowRounder:
    """Return a function that rounds to the nearest level, and sets the weights at `zeros` to zero.

    `levels` rise from -1 to 1, in units of each output channel's largest weight.
    """
    # The converter scales each channel by its largest weight, so that one must stay where it is.
    peak_rows = np.abs(kernel).argmax(axis=0)
    peak_signs = np.sign(kernel[peak_rows, np.arange(len(peak_rows))])
    scale = np.abs(kernel).max(axis=0) + 1e-30
    midpoints = (levels[:-1] + levels[1:]) / 2

    def round_row(row: int, weights: Array) -> Array:
        nearest = levels[np.searchsorted(midpoints, weights / scale)]
        nearest = np.where(peak_rows == row, peak_signs, nearest)
        return np.where(zeros[row], 0, nearest * scale)

    return round_row


def refit_and_round(
    layer: Node, inputs: Array, residual: Array, make_rounder: Callable[[Array], RowRounder]
) -> None:
    """Refit a layer by least squares, and then round its kernel with GPTQ.

    `make_rounder` is given the refitted kernel. See `LayerUpdate` for the other arguments.
    """
    regression = LeastSquares.of(layer, inputs, residual)
    refitted = kernel_matrix(layer) + regression.best_change()
    regression.assign(layer, gptq_round(refitted, regression.gram, make_rounder(refitted)))


def round_to_int8(layer: Node, inputs: Array, residual: Array, *, keep_zeros: bool) -> None:
    """Put a layer's weights on the per-channel int8 grid, so that the converter moves none."""
    zeros = (kernel_matrix(layer) == 0) & keep_zeros
    if layer.kind == "DepthwiseConv2D" or layer.config.get("groups", 1) > 1:
        _round_grouped_to_int8(layer, inputs, residual, zeros)
        return
    refit_and_round(
        layer, inputs, residual, lambda kernel: level_rounder(kernel * ~zeros, INT8_LEVELS, zeros)
    )


def _round_grouped_to_int8(
    layer: Node, inputs: Array, residual: Array, zeros: NDArray[np.bool_]
) -> None:
    """Round a layer whose output channels read different inputs, and so share no Gram matrix."""
    kernel = kernel_matrix(layer)
    # Neighbouring pixels are alike, so what matters most is that each kernel keeps its sum.
    assumed_gram = np.eye(len(kernel), dtype=np.float32) + 2
    input_mean = inputs.mean(axis=0).reshape(-1, inputs.shape[-1]).mean(axis=0)

    correct_bias(layer, inputs, residual)
    # The bias takes up what the rounding does to an average input.
    add_bias(layer, constant_response(layer, input_mean))
    round_row = level_rounder(kernel, INT8_LEVELS, zeros)
    set_kernel_matrix(layer, gptq_round(kernel, assumed_gram, round_row))
    add_bias(layer, -constant_response(layer, input_mean))
