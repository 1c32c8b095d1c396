"""Layers that exist only on the way to a .tflite. A run's Keras model has none of them."""

from typing import Any

import keras
from keras import ops
from keras.src.backend.common import variables
from keras.src.backend.common.name_scope import current_path

from edgecnn.graph.position_layers import TABLE_LAYERS

if keras.backend.backend() == "torch":
    # Layers have timm's dotted names, and PyTorch refuses a dot in the path of a weight.
    variables.current_path = lambda: current_path().replace(".", "_")


class FakeQuant(keras.layers.Layer):
    """Fake quantization: rounds to 256 levels in float. The converter adopts its range."""

    def __init__(self, low: float, high: float, **options: Any) -> None:
        super().__init__(**options)
        self.low = low
        self.high = high

    def call(self, x: Any) -> Any:
        return keras.quantizers.fake_quant_with_min_max_vars(x, self.low, self.high)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape


class Standardise(keras.layers.Layer):
    """LayerNormalization without its weights. Keras's own leaves a float op in an int8 file."""

    def __init__(self, epsilon: float, centre: bool = True, **options: Any) -> None:
        super().__init__(**options)
        self.epsilon = epsilon
        self.centre = centre

    def call(self, x: Any) -> Any:
        centred = x - ops.mean(x, axis=-1, keepdims=True) if self.centre else x
        variance = ops.mean(centred * centred, axis=-1, keepdims=True)
        return centred * ops.rsqrt(variance + self.epsilon)


CUSTOM_LAYERS = {layer.__name__: layer for layer in (FakeQuant, Standardise)} | TABLE_LAYERS
