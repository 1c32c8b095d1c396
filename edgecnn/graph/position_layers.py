"""Attention's position embeddings, biases and scales: learned tables that no photo changes.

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
_INITIAL_LOGIT_SCALE = 10
_MAX_LOGIT_SCALE = 100


class TableLayer(keras.layers.Layer):
    """Combines its input with a table that depends only on the layer's weights."""

    combine: Callable[[Any, Any], Any] = staticmethod(ops.add)

    def values(self) -> Any:
        """Return the table, in a shape that broadcasts against the input."""
        raise NotImplementedError

    def call(self, x: Any) -> Any:
        return self.combine(x, ops.cast(self.values(), x.dtype))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def _add_table(self, name: str, shape: tuple[int, ...], initializer: Any) -> Any:
        self.built = True
        return self.add_weight(shape, initializer, name=name, autocast=False)


class PositionEmbedding(TableLayer):
    """ViT's learned position embedding, of shape (tokens, width)."""

    def __init__(self, tokens: int, width: int, **options: Any) -> None:
        super().__init__(**options)
        self.table = self._add_table("table", (tokens, width), "truncated_normal")

    def values(self) -> Any:
        return ops.convert_to_tensor(self.table)


class RelativePositionBias(TableLayer):
    """CoAtNet's attention bias: for each head, one value for each offset between two tokens."""

    def __init__(self, size: int, heads: int, **options: Any) -> None:
        super().__init__(**options)
        self._size = size
        self.table = self._add_table("table", (heads, (2 * size - 1) ** 2), "zeros")

    def values(self) -> Any:
        return ops.take(self.table, _relative_position_index(self._size), axis=1)


class ContinuousPositionBias(TableLayer):
    """Swin V2's attention bias: a small MLP of the log offset, plus the shifted windows' mask."""

    def __init__(self, size: int, window: int, shift: int, heads: int, **options: Any) -> None:
        super().__init__(**options)
        self._size = size
        self._window = window
        self._shift = shift
        self.first = self._add_table("first", (2, 64), "he_uniform")
        self.bias = self._add_table("bias", (64,), "zeros")
        self.second = self._add_table("second", (64, heads), "truncated_normal")

    def values(self) -> Any:
        steps = np.linspace(-8, 8, 2 * self._window - 1, dtype=np.float32)
        steps = np.sign(steps) * np.log2(1 + np.abs(steps)) / 3
        offsets = np.stack(np.meshgrid(steps, steps, indexing="ij"), axis=-1).reshape(-1, 2)
        hidden = ops.relu(ops.matmul(offsets, self.first) + self.bias)
        # Centred, which a softmax does not notice and int8 does.
        table = _BIAS_SPAN * (ops.sigmoid(ops.matmul(hidden, self.second)) - 0.5)
        by_head = ops.take(ops.transpose(table), _relative_position_index(self._window), axis=1)
        masked = ops.add(by_head, self._mask()[:, np.newaxis])
        return ops.reshape(masked, (-1, *by_head.shape[1:]))

    def _mask(self) -> NDArray[np.float32]:
        """Keep the tokens that the cyclic shift wraps round from attending to the others."""
        wrapped = np.arange(self._size) >= self._size - self._shift
        regions = (2 * wrapped[:, np.newaxis] + wrapped).reshape(
            -1, self._window, self._size // self._window, self._window
        )
        tokens = regions.swapaxes(1, 2).reshape(-1, self._window**2)
        return np.where(tokens[:, :, None] == tokens[:, None], 0, _MASKED).astype(np.float32)


class LogitScale(TableLayer):
    """Swin V2's learned scale for each head's cosine attention."""

    combine = staticmethod(ops.multiply)

    def __init__(self, windows: int, heads: int, **options: Any) -> None:
        super().__init__(**options)
        self._windows = windows
        initializer = keras.initializers.Constant(math.log(_INITIAL_LOGIT_SCALE))
        self.gamma = self._add_table("gamma", (heads, 1, 1), initializer)

    def values(self) -> Any:
        scale = ops.exp(ops.minimum(self.gamma, math.log(_MAX_LOGIT_SCALE)))
        return ops.tile(scale, (self._windows, 1, 1))


TABLE_LAYERS = {
    kind.__name__: kind
    for kind in (PositionEmbedding, RelativePositionBias, ContinuousPositionBias, LogitScale)
}


def _relative_position_index(size: int) -> NDArray[np.int32]:
    """Return (tokens, tokens): which of the (2 × size − 1)² offsets lies between each two."""
    rows, columns = (x[:, np.newaxis] - x + size - 1 for x in np.divmod(np.arange(size**2), size))
    return np.asarray(rows * (2 * size - 1) + columns, np.int32)
