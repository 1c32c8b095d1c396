"""GoogLeNet (Szegedy et al. 2015). `training.aux_heads` adds its two auxiliary classifiers."""

from keras import layers

from edgecnn.models.architectures.blocks import Tensor, conv

# Filters: 1×1; 3×3 and its reduction; 5×5 and its reduction; after the pooling.
_MODULES = {
    "3a": (64, 128, 96, 32, 16, 32),
    "3b": (128, 192, 128, 96, 32, 64),
    "4a": (192, 208, 96, 48, 16, 64),
    "4b": (160, 224, 112, 64, 24, 64),
    "4c": (128, 256, 128, 64, 24, 64),
    "4d": (112, 288, 144, 64, 32, 64),
    "4e": (256, 320, 160, 128, 32, 128),
    "5a": (256, 320, 160, 128, 32, 128),
    "5b": (384, 384, 192, 128, 48, 128),
}


def googlenet(x: Tensor, activation: str = "relu", dropout: float = 0.4) -> Tensor:
    """Build the backbone, from normalised pixels to a feature vector."""
    x = _downsample(conv(x, "conv1", 64, 7, activation, stride=2), "pool1")
    x = conv(conv(x, "conv2", 64, 1, activation), "conv3", 192, 3, activation)
    for label, filters in _MODULES.items():
        if label.endswith("a"):
            x = _downsample(x, f"pool{label}")
        x = _inception(x, f"inception{label}", filters, activation)
    x = layers.GlobalAveragePooling2D(name="features")(x)
    return layers.Dropout(dropout, name="features.drop")(x)


def _downsample(x: Tensor, name: str) -> Tensor:
    return layers.MaxPooling2D(3, 2, "same", name=name)(x)


def _inception(x: Tensor, name: str, filters: tuple[int, ...], activation: str) -> Tensor:
    branches = [conv(x, f"{name}.1x1", filters[0], 1, activation)]
    for size, (wide, narrow) in ((3, filters[1:3]), (5, filters[3:5])):
        reduced = conv(x, f"{name}.reduce{size}", narrow, 1, activation)
        branches.append(conv(reduced, f"{name}.{size}x{size}", wide, size, activation))
    pooled = layers.MaxPooling2D(3, 1, "same", name=f"{name}.pool")(x)
    branches.append(conv(pooled, f"{name}.project", filters[5], 1, activation))
    return layers.Concatenate(name=name)(branches)
