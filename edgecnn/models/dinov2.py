"""DINOv2-small (Oquab et al. 2023), a ViT-S/14 that only ever teaches and is never exported."""

from pathlib import Path
from typing import Any

import cv2
import keras
import numpy as np
import safetensors.numpy
from keras import layers, ops

from edgecnn.graph.graph import Array
from edgecnn.models.architectures.blocks import Tensor
from edgecnn.models.build import normalise_pixels

PATCH = 14
_WIDTH = 384
_HEADS = 6
_BLOCKS = 12
_EPSILON = 1e-6

Weights = dict[str, Array]


def build_dinov2(weights_file: Path, size: int, dtype: str = "float32") -> keras.Model:
    """Build a model from (photos, size, size, 3) pixels to (photos, 768) features.

    The features are the class token and the mean of the patch tokens. `size` is a multiple of 14.
    """
    weights = safetensors.numpy.load_file(weights_file)
    image = keras.Input((size, size, 3))
    tokens = _embed(normalise_pixels(image), weights, dtype)
    for number in range(_BLOCKS):
        tokens = _block(tokens, weights, f"encoder.layer.{number}", dtype)
    tokens = _layer_norm(tokens, weights, "layernorm", "float32")
    features = ops.concatenate([tokens[:, 0], ops.mean(tokens[:, 1:], axis=1)], axis=1)
    return keras.Model(image, features, name="dinov2-small")


def _embed(x: Tensor, weights: Weights, dtype: str) -> Tensor:
    """Turn an image into (photos, 1 + patches, width) tokens, of which the class token is first."""
    name = "embeddings.patch_embeddings.projection"
    projection = layers.Conv2D(_WIDTH, PATCH, PATCH, kernel_initializer="zeros", dtype=dtype)
    patches = projection(x)
    projection.set_weights(
        [weights[f"{name}.weight"].transpose(2, 3, 1, 0), weights[f"{name}.bias"]]
    )
    side = patches.shape[1]
    [positions] = weights["embeddings.position_embeddings"]
    trained_side = round((len(positions) - 1) ** 0.5)
    grid = positions[1:].reshape(trained_side, trained_side, _WIDTH)
    # OpenCV's bicubic is the same as PyTorch's, with which the model was trained.
    planes = [cv2.resize(plane, (side, side), interpolation=cv2.INTER_CUBIC) for plane in grid.T]
    first = positions[:1] + weights["embeddings.cls_token"][0]
    offsets = np.concatenate([first, np.stack(planes).T.reshape(-1, _WIDTH)])
    tokens = ops.pad(ops.reshape(patches, (-1, side * side, _WIDTH)), [(0, 0), (1, 0), (0, 0)])
    return ops.add(tokens, ops.cast(offsets, tokens.dtype))


def _block(x: Tensor, weights: Weights, name: str, dtype: str) -> Tensor:
    def dense(y: Tensor, part: str, scale: Any = 1) -> Tensor:
        kernel = weights[f"{name}.{part}.weight"].T * scale
        layer = layers.Dense(kernel.shape[1], kernel_initializer="zeros", dtype=dtype)
        # With one row for each token, this is a single matrix product.
        output = layer(ops.reshape(y, (-1, kernel.shape[0])))
        layer.set_weights([kernel, weights[f"{name}.{part}.bias"] * scale])
        return ops.reshape(output, (-1, x.shape[1], kernel.shape[1]))

    def by_head(y: Tensor) -> Tensor:
        return ops.transpose(ops.reshape(y, (-1, x.shape[1], _HEADS, head_width)), (0, 2, 1, 3))

    head_width = _WIDTH // _HEADS
    y = _layer_norm(x, weights, f"{name}.norm1", dtype)
    query = by_head(dense(y, "attention.attention.query", head_width**-0.5))
    key = by_head(dense(y, "attention.attention.key"))
    value = by_head(dense(y, "attention.attention.value"))
    attention = ops.softmax(ops.matmul(query, ops.transpose(key, (0, 1, 3, 2))))
    y = ops.transpose(ops.matmul(attention, value), (0, 2, 1, 3))
    # Each LayerScale is folded into the dense layer before it.
    x = x + dense(y, "attention.output.dense", weights[f"{name}.layer_scale1.lambda1"])
    y = ops.gelu(dense(_layer_norm(x, weights, f"{name}.norm2", dtype), "mlp.fc1"), False)
    return x + dense(y, "mlp.fc2", weights[f"{name}.layer_scale2.lambda1"])


def _layer_norm(x: Tensor, weights: Weights, name: str, dtype: str) -> Tensor:
    layer = layers.LayerNormalization(epsilon=_EPSILON, dtype=dtype)
    output = layer(x)
    layer.set_weights([weights[f"{name}.weight"], weights[f"{name}.bias"]])
    return output
