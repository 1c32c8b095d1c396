"""Freeze a Keras model into a TensorFlow graph."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def freeze(forward: Callable[[Any], Any], image_shape: tuple[int, ...]) -> Any:
    """Trace `forward` for a batch of one image, and turn its weights into constants."""
    signature = tf.TensorSpec((1, *image_shape), tf.float32)
    traced = tf.function(lambda image: forward(image), autograph=False)
    return convert_variables_to_constants_v2(traced.get_concrete_function(signature))
