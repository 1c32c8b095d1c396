"""Layers that apply a learned table, which no picture changes.

Keras has no such layer. Once trained they become plain constants, so that a run's model still
loads without edgecnn.
"""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

# Low enough to hide a token, and no lower, since an int8 tensor must span it.
_MASKED = -30.0
_BIAS_SPAN = 16
_FIRST_SHARPNESS, _MOST_SHARPNESS = 10, 100


class TableLayer(keras.layers.Layer):
    combine: Callable[[Any, Any], Any] = staticmethod(ops.add)

    def values(self) -> Any:
        raise NotImplementedError

    def call(self, x: Any) -> Any:
        return self.combine(x, ops.cast(self.values(), x.dtype))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def _learned(self, name: str, shape: tuple[int, ...], initializer: Any) -> Any:
        self.built = True
        return self.add_weight(shape, initializer, name=name, autocast=False)


class PositionEmbedding(TableLayer):
    """ViT's embedding of each token's place."""

    def __init__(self, tokens: int, width: int, **options: Any) -> None:
        super().__init__(**options)
        self.table = self._learned("table", (tokens, width), "truncated_normal")

    def values(self) -> Any:
        return ops.convert_to_tensor(self.table)


class RelativePositionBias(TableLayer):
    """CoAtNet's: for each head, one value for each offset between two tokens."""

    def __init__(self, side: int, heads: int, **options: Any) -> None:
        super().__init__(**options)
        self._side = side
        self.table = self._learned("table", (heads, (2 * side - 1) ** 2), "zeros")

    def values(self) -> Any:
        return ops.take(self.table, _offset_numbers(self._side), axis=1)


class ContinuousPositionBias(TableLayer):
    """Swin V2's: a small network of the offset's logarithm, and a mask for shifted windows."""

    def __init__(self, side: int, window: int, shift: int, heads: int, **options: Any) -> None:
        super().__init__(**options)
        self._side, self._window, self._shift = side, window, shift
        self.first = self._learned("first", (2, 64), "he_uniform")
        self.bias = self._learned("bias", (64,), "zeros")
        self.second = self._learned("second", (64, heads), "truncated_normal")

    def values(self) -> Any:
        steps = np.linspace(-8, 8, 2 * self._window - 1, dtype=np.float32)
        steps = np.sign(steps) * np.log2(1 + np.abs(steps)) / 3
        offsets = np.stack(np.meshgrid(steps, steps, indexing="ij"), axis=-1).reshape(-1, 2)
        hidden = ops.relu(ops.matmul(offsets, self.first) + self.bias)
        # Centred, which a softmax does not notice and int8 does.
        table = _BIAS_SPAN * (ops.sigmoid(ops.matmul(hidden, self.second)) - 0.5)
        by_head = ops.take(ops.transpose(table), _offset_numbers(self._window), axis=1)
        masked = ops.add(by_head, self._mask()[:, np.newaxis])
        return ops.reshape(masked, (-1, *by_head.shape[1:]))

    def _mask(self) -> NDArray[np.float32]:
        """Tokens that the cyclic shift brought round from the far edge see only one another."""
        wrapped = np.arange(self._side) >= self._side - self._shift
        regions = (2 * wrapped[:, np.newaxis] + wrapped).reshape(
            -1, self._window, self._side // self._window, self._window
        )
        tokens = regions.swapaxes(1, 2).reshape(-1, self._window**2)
        return np.where(tokens[:, :, None] == tokens[:, None], 0, _MASKED).astype(np.float32)


class LogitScale(TableLayer):
    """Swin V2's learned scale for each head's cosines."""

    combine = staticmethod(ops.multiply)

    def __init__(self, windows: int, heads: int, **options: Any) -> None:
        super().__init__(**options)
        self._windows = windows
        first = keras.initializers.Constant(math.log(_FIRST_SHARPNESS))
        self.gamma = self._learned("gamma", (heads, 1, 1), first)

    def values(self) -> Any:
        scale = ops.exp(ops.minimum(self.gamma, math.log(_MOST_SHARPNESS)))
        return ops.tile(scale, (self._windows, 1, 1))


TABLE_LAYERS = {
    kind.__name__: kind
    for kind in (PositionEmbedding, RelativePositionBias, ContinuousPositionBias, LogitScale)
}


def _offset_numbers(side: int) -> NDArray[np.int32]:
    """(tokens, tokens): which of the (2 × side − 1)² offsets lies between each two of a square."""
    rows, columns = (x[:, np.newaxis] - x + side - 1 for x in np.divmod(np.arange(side**2), side))
    return np.asarray(rows * (2 * side - 1) + columns, np.int32)
