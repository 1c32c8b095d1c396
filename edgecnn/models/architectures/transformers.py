"""ViT, Swin V2 and CoAtNet, small enough for a board: normalised pixels in, a feature vector out.

Tokens stay in (rows, columns, channels) maps and projections are 1×1 convolutions, so that
folding, pruning and the repair ladder treat them as they do any other network's.
"""

from collections.abc import Callable

from keras import layers, ops

from edgecnn.graph.position_layers import (
    ContinuousPositionBias,
    LogitScale,
    PositionEmbedding,
    RelativePositionBias,
)
from edgecnn.models.architectures.blocks import Tensor, activate, conv_norm, squeeze_excite

_HEAD_WIDTH = 16
_WINDOW = 4


def vit(x: Tensor) -> Tensor:
    """Build a Vision Transformer (Dosovitskiy et al. 2021) on a grid of 8×8 patches."""
    width = 64
    patch = x.shape[1] // 8
    x = layers.Conv2D(width, patch, patch, name="patches")(x)
    x = layers.Reshape((1, 64, width), name="tokens")(x)
    # A first token of zeros: its learned position is then the class token.
    x = layers.ZeroPadding2D(((0, 0), (1, 0)), name="class_token")(x)
    x = PositionEmbedding(tokens=65, width=width, name="positions")(x)
    for number in range(6):
        name = f"blocks.{number}"
        x = _residual_add(
            x, _attention(_norm(x, f"{name}.norm1"), name, width, _dot_products), name, 1
        )
        x = _residual_add(x, _mlp(_norm(x, f"{name}.norm2"), name, expansion=2), name, 2)
    x = layers.Cropping2D(((0, 0), (0, 64)), name="summary")(x)
    return layers.Flatten(name="features")(_norm(x, "norm"))


def swinv2(x: Tensor) -> Tensor:
    """Build Swin V2 (Liu et al. 2022): three stages on a grid of 16×16 patches, in 4×4 windows."""
    for stage, (width, stride) in enumerate([(32, x.shape[1] // 16), (64, 2), (128, 2)]):
        # A linear layer over 2×2 neighbours, as patch merging is, is a strided convolution.
        x = layers.Conv2D(width, stride, stride, name=f"stages.{stage}.merge")(x)
        x = _norm(x, f"stages.{stage}.norm")
        for number, shift in enumerate((0, _WINDOW // 2 if x.shape[1] > _WINDOW else 0)):
            name = f"stages.{stage}.{number}"
            x = _residual_add(x, _norm(_window_attention(x, name, shift), f"{name}.norm1"), name, 1)
            x = _residual_add(x, _norm(_mlp(x, name, expansion=4), f"{name}.norm2"), name, 2)
    return layers.GlobalAveragePooling2D(name="features")(_norm(x, "norm"))


def coatnet(x: Tensor) -> Tensor:
    """Build CoAtNet (Dai et al. 2021): two stages of MBConv, then two of relative attention."""
    size = x.shape[1]  # a small photo is halved fewer times
    for number, stride in enumerate((2 if size >= 64 else 1, 1), 1):
        names = f"stem.conv{number}", f"stem.bn{number}"
        x = conv_norm(x, *names, filters=16, kernel=3, stride=stride, activation="gelu")
    stages = [(_mbconv, 24), (_mbconv, 32), (_relative_block, 64), (_relative_block, 96)]
    for stage, (block, width) in enumerate(stages):
        x = block(x, f"stages.{stage}.0", width, 2 if stage or size >= 128 else 1)
        x = block(x, f"stages.{stage}.1", width, 1)
    return layers.GlobalAveragePooling2D(name="features")(_norm(x, "norm"))


def _mbconv(shortcut: Tensor, name: str, width: int, stride: int) -> Tensor:
    names = f"{name}.expand", f"{name}.bn1"
    x = conv_norm(shortcut, *names, filters=4 * shortcut.shape[-1], activation="gelu")
    names = f"{name}.depthwise", f"{name}.bn2"
    x = conv_norm(x, *names, filters=None, kernel=3, stride=stride, activation="gelu")
    x = squeeze_excite(
        x, f"{name}.se", squeezed=x.shape[-1] // 4, activation="relu", gate="sigmoid"
    )
    x = conv_norm(x, f"{name}.project", f"{name}.bn3", filters=width)
    return _residual_add(_project_shortcut(shortcut, name, width, stride), x, name, 1)


def _relative_block(shortcut: Tensor, name: str, width: int, stride: int) -> Tensor:
    x = _max_pool(_norm(shortcut, f"{name}.norm1"), f"{name}.pool", stride)
    size = x.shape[1]

    def scores(query: Tensor, key: Tensor, name: str) -> Tensor:
        bias = RelativePositionBias(size=size, heads=width // _HEAD_WIDTH, name=f"{name}.relative")
        return bias(_dot_products(query, key, name))

    x = layers.Reshape((1, size**2, x.shape[-1]), name=f"{name}.tokens")(x)
    x = layers.Reshape((size, size, width), name=f"{name}.map")(_attention(x, name, width, scores))
    x = _residual_add(_project_shortcut(shortcut, name, width, stride), x, name, 1)
    return _residual_add(x, _mlp(_norm(x, f"{name}.norm2"), name, expansion=4), name, 2)


def _window_attention(x: Tensor, name: str, shift: int) -> Tensor:
    _, size, _, width = x.shape
    count = size // _WINDOW  # windows along each axis
    heads = width // _HEAD_WIDTH

    def cosines(query: Tensor, key: Tensor, name: str) -> Tensor:
        query = layers.UnitNormalization(name=f"{name}.query.unit")(query)
        key = layers.UnitNormalization(name=f"{name}.key.unit")(key)
        query = LogitScale(windows=count**2, heads=heads, name=f"{name}.sharpness")(query)
        bias = ContinuousPositionBias(
            size=size, window=_WINDOW, shift=shift, heads=heads, name=f"{name}.cpb"
        )
        return bias(_dot_products(query, key, name))

    row = _WINDOW * width
    x = _roll(x, f"{name}.shift", shift)
    x = _swap_axes(
        x, f"{name}.windows", (count, _WINDOW, count, row), (count**2, _WINDOW**2, width)
    )
    x = _attention(x, name, width, cosines)
    x = _swap_axes(x, f"{name}.map", (count, count, _WINDOW, row), (size, size, width))
    return _roll(x, f"{name}.unshift", -shift % size)


def _attention(
    x: Tensor, name: str, width: int, scores: Callable[[Tensor, Tensor, str], Tensor]
) -> Tensor:
    """Apply multi-head self-attention to (photos, windows, tokens, channels)."""
    _, windows, tokens, _ = x.shape
    heads = width // _HEAD_WIDTH
    parts = {
        part: layers.Conv2D(width, 1, name=f"{name}.{part}")(x)
        for part in ("query", "key", "value")
    }
    parts["query"] = layers.Rescaling(_HEAD_WIDTH**-0.5, name=f"{name}.scale")(parts["query"])
    axes = (windows, tokens, heads, _HEAD_WIDTH)
    shape = (windows * heads, tokens, _HEAD_WIDTH)
    query, key, value = (
        _swap_axes(y, f"{name}.{part}.heads", axes, shape) for part, y in parts.items()
    )
    x = ops.matmul(activate(scores(query, key, name), "softmax", f"{name}.scores"), value)
    x = _swap_axes(
        x, f"{name}.join", (windows, heads, tokens, _HEAD_WIDTH), (windows, tokens, width)
    )
    return layers.Conv2D(width, 1, name=f"{name}.project")(x)


def _dot_products(query: Tensor, key: Tensor, name: str) -> Tensor:
    return ops.matmul(query, layers.Permute((1, 3, 2), name=f"{name}.key.turn")(key))


def _swap_axes(x: Tensor, name: str, axes: tuple[int, ...], shape: tuple[int, ...]) -> Tensor:
    """Reshape to four `axes`, swap the middle two, and reshape to `shape`.

    TFLite 2.13 cannot transpose more axes than that.
    """
    x = layers.Reshape(axes, name=f"{name}.axes")(x)
    x = layers.Permute((1, 3, 2, 4), name=f"{name}.swap")(x)
    return layers.Reshape(shape, name=name)(x)


def _roll(x: Tensor, name: str, shift: int) -> Tensor:
    """Shift a map cyclically up and to the left. TFLite has no op for it."""
    for axis in (1, 2) if shift else ():
        cuts = [(shift, 0), (0, x.shape[axis] - shift)]
        parts = [
            layers.Cropping2D((cut, 0) if axis == 1 else (0, cut), name=f"{name}.{axis}.{n}")(x)
            for n, cut in enumerate(cuts)
        ]
        x = layers.Concatenate(axis, name=f"{name}.{axis}")(parts)
    return x


def _mlp(x: Tensor, name: str, expansion: int) -> Tensor:
    hidden = layers.Conv2D(expansion * x.shape[-1], 1, name=f"{name}.mlp1")(x)
    hidden = activate(hidden, "gelu", f"{name}.mlp1")
    return layers.Conv2D(x.shape[-1], 1, name=f"{name}.mlp2")(hidden)


def _project_shortcut(shortcut: Tensor, name: str, width: int, stride: int) -> Tensor:
    x = _max_pool(shortcut, f"{name}.shortcut.pool", stride)
    return x if x.shape[-1] == width else layers.Conv2D(width, 1, name=f"{name}.shortcut")(x)


def _max_pool(x: Tensor, name: str, stride: int) -> Tensor:
    return layers.MaxPooling2D(stride, padding="same", name=name)(x) if stride > 1 else x


def _norm(x: Tensor, name: str) -> Tensor:
    return layers.LayerNormalization(epsilon=1e-5, name=name)(x)


def _residual_add(shortcut: Tensor, x: Tensor, name: str, number: int) -> Tensor:
    return layers.Add(name=f"{name}.add{number}")([shortcut, x])
