"""MobileNetV2, V3, V4, EfficientNet and TinyConv: normalised pixels in, a feature vector out."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from keras import layers

from edgecnn.models.architectures.blocks import (
    Tensor,
    activate,
    add_shortcut,
    conv_norm,
    squeeze_excite,
)
from edgecnn.models.registry import DEPTH_BASE, WIDTH_BASE

Row = TypeVar("Row")


class _Block(NamedTuple):
    """The shape of one inverted residual block."""

    kernel: int
    stride: int
    expanded: int | None  # None: no expansion, a depthwise-separable block
    filters: int
    activation: str
    squeezed: int | None = None  # the width of its squeeze-and-excite, if it has one


def mobilenetv2(x: Tensor) -> Tensor:
    """Build MobileNetV2 (Sandler et al. 2018)."""
    # Repeats, kernel, stride, filters.
    table = [
        (1, 3, 1, 16), (2, 3, 2, 24), (3, 3, 2, 32), (4, 3, 2, 64),
        (3, 3, 1, 96), (3, 3, 2, 160), (1, 3, 1, 320),
    ]  # fmt: skip
    return _sixfold_expansion_network(x, table, "relu6", squeeze=False)


def efficientnet(x: Tensor, scaling: float = 0) -> Tensor:
    """Build EfficientNet-B0 (Tan and Le 2019), scaled by the compound coefficient `scaling`."""
    table = [
        (1, 3, 1, 16), (2, 3, 2, 24), (2, 5, 2, 40), (3, 3, 2, 80),
        (3, 5, 1, 112), (4, 5, 2, 192), (1, 3, 1, 320),
    ]  # fmt: skip
    depth = DEPTH_BASE**scaling
    width = WIDTH_BASE**scaling
    table = [(math.ceil(depth * row[0]), *row[1:]) for row in table]
    return _sixfold_expansion_network(x, table, "silu", squeeze=True, width=width)


def mobilenetv3_small(x: Tensor) -> Tensor:
    """Build MobileNetV3-Small (Howard et al. 2019)."""
    swish = "hard_silu"
    stages = [
        [_Block(3, 2, None, 16, "relu", 8)],
        [_Block(3, 2, 72, 24, "relu"), _Block(3, 1, 88, 24, "relu")],
        [_Block(5, 2, 96, 40, swish, 24), *2 * [_Block(5, 1, 240, 40, swish, 64)]],
        [_Block(5, 1, 120, 48, swish, 32), _Block(5, 1, 144, 48, swish, 40)],
        [_Block(5, 2, 288, 96, swish, 72), *2 * [_Block(5, 1, 576, 96, swish, 144)]],
    ]
    x = conv_norm(x, "conv_stem", "bn1", filters=16, kernel=3, stride=2, activation=swish)
    for name, block in _with_names(stages):
        x = _inverted_residual(x, name, block, squeeze_activation="relu", gate="hard_sigmoid")
    x = conv_norm(x, "blocks.5.0.conv", "blocks.5.0.bn1", filters=576, activation=swish)
    x = layers.GlobalAveragePooling2D(keepdims=True, name="pool")(x)
    x = activate(layers.Conv2D(1024, 1, name="conv_head")(x), swish, "conv_head")
    return layers.Flatten(name="features")(x)


def mobilenetv4_small(x: Tensor) -> Tensor:
    """Build MobileNetV4-Conv-Small (Qin et al. 2024)."""
    # Filters, kernel, stride.
    plain = [[(32, 3, 2), (32, 1, 1)], [(96, 3, 2), (64, 1, 1)]]
    # Depthwise kernel before the expansion, the one after it (0: none), stride, expanded, filters.
    universal = [
        [(5, 5, 2, 192, 96), *4 * [(0, 3, 1, 192, 96)], (3, 0, 1, 384, 96)],
        [(3, 3, 2, 576, 128), (5, 5, 1, 512, 128), (0, 5, 1, 512, 128), (0, 5, 1, 384, 128),
         *2 * [(0, 3, 1, 512, 128)]],
    ]  # fmt: skip
    x = conv_norm(x, "conv_stem", "bn1", filters=32, kernel=3, stride=2, activation="relu")
    for name, (filters, kernel, stride) in _with_names(plain):
        names = f"{name}.conv", f"{name}.bn1"
        x = conv_norm(x, *names, filters=filters, kernel=kernel, stride=stride, activation="relu")
    for name, row in _with_names(universal, first_stage=len(plain)):
        x = _universal_inverted_bottleneck(x, name, *row)
    x = conv_norm(x, "blocks.4.0.conv", "blocks.4.0.bn1", filters=960, activation="relu")
    x = layers.GlobalAveragePooling2D(keepdims=True, name="pool")(x)
    x = conv_norm(x, "conv_head", "norm_head", filters=1280, activation="relu")
    return layers.Flatten(name="features")(x)


def tinyconv(x: Tensor) -> Tensor:
    """Build a network for 32 px in under 100 kB: full convolutions, then inverted residuals."""
    for number, (filters, stride) in enumerate([(16, 1), (32, 2), (32, 1), (32, 1), (48, 2)]):
        name = f"blocks.0.{number}"
        names = f"{name}.conv", f"{name}.bn1"
        y = conv_norm(x, *names, filters=filters, kernel=3, stride=stride, activation="relu")
        x = add_shortcut(x, y, name, stride)
    for name, block in _with_names([2 * [_Block(3, 1, 128, 48, "relu")]], first_stage=1):
        x = _inverted_residual(x, name, block, squeeze_activation="relu", gate="sigmoid")
    x = conv_norm(x, "conv_head", "bn2", filters=160, activation="relu")
    return layers.GlobalAveragePooling2D(name="features")(x)


def _with_names(stages: Sequence[Sequence[Row]], first_stage: int = 0) -> Iterator[tuple[str, Row]]:
    for stage, rows in enumerate(stages, first_stage):
        for index, row in enumerate(rows):
            yield f"blocks.{stage}.{index}", row


def _sixfold_expansion_network(
    x: Tensor,
    table: Sequence[tuple[int, int, int, int]],
    activation: str,
    *,
    squeeze: bool,
    width: float = 1,
) -> Tensor:
    def scaled(filters: int) -> int:
        """Scale a width to a multiple of 8, never rounding down by more than a tenth."""
        return 8 * max(round(width * filters / 8), math.ceil(0.9 * width * filters / 8))

    x = conv_norm(
        x, "conv_stem", "bn1", filters=scaled(32), kernel=3, stride=2, activation=activation
    )
    for stage, (repeats, kernel, stride, filters) in enumerate(table):
        for index in range(repeats):
            channels = x.shape[-1]
            block = _Block(
                kernel=kernel,
                stride=stride if index == 0 else 1,
                expanded=6 * channels if stage else None,
                filters=scaled(filters),
                activation=activation,
                squeezed=channels // 4 if squeeze else None,
            )
            name = f"blocks.{stage}.{index}"
            x = _inverted_residual(x, name, block, squeeze_activation=activation, gate="sigmoid")
    x = conv_norm(x, "conv_head", "bn2", filters=scaled(1280), activation=activation)
    return layers.GlobalAveragePooling2D(name="features")(x)


def _inverted_residual(
    block_input: Tensor, name: str, block: _Block, *, squeeze_activation: str, gate: str
) -> Tensor:
    norms = (f"{name}.bn{number}" for number in (1, 2, 3))
    x = block_input
    projection = f"{name}.conv_pw"
    if block.expanded:
        x = conv_norm(
            x, f"{name}.conv_pw", next(norms), filters=block.expanded, activation=block.activation
        )
        projection = f"{name}.conv_pwl"
    x = conv_norm(
        x,
        f"{name}.conv_dw",
        next(norms),
        filters=None,
        kernel=block.kernel,
        stride=block.stride,
        activation=block.activation,
    )
    if block.squeezed:
        x = squeeze_excite(
            x, f"{name}.se", squeezed=block.squeezed, activation=squeeze_activation, gate=gate
        )
    x = conv_norm(x, projection, next(norms), filters=block.filters)
    return add_shortcut(block_input, x, name, block.stride)


def _universal_inverted_bottleneck(
    block_input: Tensor,
    name: str,
    start_kernel: int,
    mid_kernel: int,
    stride: int,
    expanded: int,
    filters: int,
) -> Tensor:
    def names(part: str) -> tuple[str, str]:
        return f"{name}.{part}.conv", f"{name}.{part}.bn"

    x = block_input
    if start_kernel:
        x = conv_norm(x, *names("dw_start"), filters=None, kernel=start_kernel)
    x = conv_norm(x, *names("pw_exp"), filters=expanded, activation="relu")
    if mid_kernel:
        x = conv_norm(
            x, *names("dw_mid"), filters=None, kernel=mid_kernel, stride=stride, activation="relu"
        )
    x = conv_norm(x, *names("pw_proj"), filters=filters)
    return add_shortcut(block_input, x, name, stride)
