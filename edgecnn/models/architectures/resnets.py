"""Residual networks: normalised pixels in, a feature vector out."""

from keras import layers

from edgecnn.models.architectures.blocks import Tensor, activate, conv_norm, squeeze_excite

# Ends the name of a sum of two branches, to which `training.scratch` applies Shake-Shake.
SHAKE_SHAKE_SUFFIX = ".shake"


def resnet8(x: Tensor, shake_shake: bool = False) -> Tensor:
    """Build MLPerf Tiny's ResNet-8: three blocks of 16, 32 and 64 channels."""
    x = conv_norm(x, "conv1", "bn1", filters=16, kernel=3, activation="relu")
    return _stages(x, widths=(16, 32, 64), blocks_per_stage=1, shake_shake=shake_shake)


def se_resnet(x: Tensor, shake_shake: bool = False) -> Tensor:
    """Build ResNet-20, with squeeze-and-excite (Hu et al. 2018) at the end of every branch."""
    x = conv_norm(x, "conv1", "bn1", filters=16, kernel=3, activation="relu")
    return _stages(x, (16, 32, 64), blocks_per_stage=3, shake_shake=shake_shake, squeezed=True)


def resnet18(x: Tensor) -> Tensor:
    """Build ResNet-18 (He et al. 2016)."""
    x = conv_norm(x, "conv1", "bn1", filters=64, kernel=7, stride=2, activation="relu")
    # After a ReLU, padding with zeros equals PyTorch's padding with minus infinity.
    x = layers.ZeroPadding2D(1, name="maxpool.pad")(x)
    x = layers.MaxPooling2D(3, strides=2, name="maxpool")(x)
    return _stages(x, widths=(64, 128, 256, 512), blocks_per_stage=2)


def _stages(
    x: Tensor,
    widths: tuple[int, ...],
    blocks_per_stage: int,
    *,
    shake_shake: bool = False,
    squeezed: bool = False,
) -> Tensor:
    for stage, filters in enumerate(widths, 1):
        for index in range(blocks_per_stage):
            name = f"layer{stage}.{index}"
            stride = 2 if stage > 1 and index == 0 else 1
            branch = _branch(x, name, filters, stride, squeezed)
            if shake_shake:
                twin = _branch(x, f"{name}.twin", filters, stride, squeezed)
                branch = layers.Add(name=name + SHAKE_SHAKE_SUFFIX)([branch, twin])
            if stride > 1:
                names = f"{name}.downsample.0", f"{name}.downsample.1"
                x = conv_norm(x, *names, filters=filters, stride=stride)
            x = activate(layers.Add(name=f"{name}.add")([x, branch]), "relu", name)
    return layers.GlobalAveragePooling2D(name="features")(x)


def _branch(x: Tensor, name: str, filters: int, stride: int, squeezed: bool) -> Tensor:
    names = f"{name}.conv1", f"{name}.bn1"
    x = conv_norm(x, *names, filters=filters, kernel=3, stride=stride, activation="relu")
    x = conv_norm(x, f"{name}.conv2", f"{name}.bn2", filters=filters, kernel=3)
    if not squeezed:
        return x
    return squeeze_excite(x, f"{name}.se", squeezed=filters // 4, activation="relu", gate="sigmoid")
