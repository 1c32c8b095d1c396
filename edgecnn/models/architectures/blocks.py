"""Layers that the architectures share. Names follow timm's, so that weights load by name."""

from typing import Any, TypeAlias

from keras import layers

Tensor: TypeAlias = Any  # a symbolic Keras tensor, NHWC

# PyTorch's epsilon, which the pretrained statistics assume.
BATCH_NORM_EPSILON = 1e-5
# Keras's 0.99 leaves stale statistics after a short run, and export would fold them in.
BATCH_NORM_MOMENTUM = 0.9


def conv_norm(
    x: Tensor,
    conv_name: str,
    norm_name: str,
    *,
    filters: int | None,
    kernel: int = 1,
    stride: int = 1,
    activation: str | None = None,
) -> Tensor:
    """Apply a convolution, BatchNorm and any activation. Without `filters` it is depthwise."""
    padding = "same"
    if stride > 1 and kernel > 1:
        # Keras pads a strided convolution on one side, and PyTorch on both.
        x = layers.ZeroPadding2D(kernel // 2, name=f"{conv_name}.pad")(x)
        padding = "valid"
    options = {"strides": stride, "padding": padding, "use_bias": False, "name": conv_name}
    if filters is None:
        x = layers.DepthwiseConv2D(kernel, **options)(x)
    else:
        x = layers.Conv2D(filters, kernel, kernel_initializer="he_normal", **options)(x)
    x = layers.BatchNormalization(
        epsilon=BATCH_NORM_EPSILON, momentum=BATCH_NORM_MOMENTUM, name=norm_name
    )(x)
    return activate(x, activation, conv_name) if activation else x


def conv(
    x: Tensor,
    name: str,
    filters: int,
    kernel: int,
    activation: str,
    *,
    stride: int = 1,
    padding: str = "same",
) -> Tensor:
    """Apply a convolution with a bias and no BatchNorm, and then an activation."""
    layer = layers.Conv2D(
        filters, kernel, stride, padding, kernel_initializer="he_uniform", name=name
    )
    return activate(layer(x), activation, name)


def dense(x: Tensor, name: str, units: int, activation: str) -> Tensor:
    """Apply a dense layer and an activation."""
    return activate(layers.Dense(units, name=name)(x), activation, name)


def activate(x: Tensor, activation: str, after: str) -> Tensor:
    """Apply an activation, which is named after the layer that it follows."""
    return layers.Activation(activation, name=f"{after}.act")(x)


def squeeze_excite(x: Tensor, name: str, *, squeezed: int, activation: str, gate: str) -> Tensor:
    """Apply squeeze-and-excite (Hu et al. 2018), which gates each channel by the pooled map."""
    scale = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}.pool")(x)
    scale = layers.Conv2D(squeezed, 1, name=f"{name}.conv_reduce")(scale)
    scale = activate(scale, activation, f"{name}.conv_reduce")
    scale = layers.Conv2D(x.shape[-1], 1, name=f"{name}.conv_expand")(scale)
    scale = activate(scale, gate, f"{name}.conv_expand")
    return layers.Multiply(name=f"{name}.scale")([x, scale])


def add_shortcut(block_input: Tensor, x: Tensor, name: str, stride: int) -> Tensor:
    """Add a block's input to its output, where the block keeps the shape."""
    if stride > 1 or block_input.shape[-1] != x.shape[-1]:
        return x
    return layers.Add(name=f"{name}.add")([block_input, x])
