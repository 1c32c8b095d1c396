"""Residual networks: normalised pixels in, a feature vector out."""

from keras import layers

from edgecnn.models.blocks import Tensor, activate, conv_norm


def resnet8(x: Tensor) -> Tensor:
    """The shape of MLPerf Tiny's image classifier: three blocks of 16, 32 and 64 channels."""
    x = conv_norm(x, "conv1", "bn1", filters=16, kernel=3, activation="relu")
    return _stages(x, widths=(16, 32, 64), blocks_per_stage=1)


def resnet18(x: Tensor) -> Tensor:
    x = conv_norm(x, "conv1", "bn1", filters=64, kernel=7, stride=2, activation="relu")
    # After a ReLU, padding with zeros equals PyTorch's padding with minus infinity.
    x = layers.ZeroPadding2D(1, name="maxpool.pad")(x)
    x = layers.MaxPooling2D(3, strides=2, name="maxpool")(x)
    return _stages(x, widths=(64, 128, 256, 512), blocks_per_stage=2)


def _stages(x: Tensor, widths: tuple[int, ...], blocks_per_stage: int) -> Tensor:
    for stage, filters in enumerate(widths, 1):
        for index in range(blocks_per_stage):
            stride = 2 if stage > 1 and index == 0 else 1
            x = _basic_block(x, f"layer{stage}.{index}", filters, stride)
    return layers.GlobalAveragePooling2D(name="features")(x)


def _basic_block(shortcut: Tensor, name: str, filters: int, stride: int) -> Tensor:
    names = f"{name}.conv1", f"{name}.bn1"
    x = conv_norm(shortcut, *names, filters=filters, kernel=3, stride=stride, activation="relu")
    x = conv_norm(x, f"{name}.conv2", f"{name}.bn2", filters=filters, kernel=3)
    if stride > 1:
        names = f"{name}.downsample.0", f"{name}.downsample.1"
        shortcut = conv_norm(shortcut, *names, filters=filters, stride=stride)
    return activate(layers.Add(name=f"{name}.add")([shortcut, x]), "relu", name)
