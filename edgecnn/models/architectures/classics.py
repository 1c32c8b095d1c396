"""Plain stacks of convolutions and dense layers: normalised pixels in, a feature vector out."""

import numpy as np
from keras import layers

from edgecnn.models.architectures.blocks import Tensor, activate, conv, dense
from edgecnn.runtime.interpreter import GREY_WEIGHTS


def lenet5(x: Tensor, activation: str = "relu") -> Tensor:
    """Build LeNet-5 (LeCun et al. 1998), with max pooling."""
    # Grey inside the graph, so that the file takes RGB like every other model.
    grey = layers.Conv2D(1, 1, use_bias=False, trainable=False, name="grey")
    x = grey(x)
    grey.set_weights([np.reshape(GREY_WEIGHTS, (1, 1, 3, 1))])
    for number, filters in enumerate((6, 16), 1):
        name = f"conv{number}"
        x = activate(layers.Conv2D(filters, 5, name=name)(x), activation, name)
        x = layers.MaxPooling2D(2, name=f"pool{number}")(x)
    x = layers.Flatten(name="flatten")(x)
    for number, units in enumerate((120, 84), 1):
        x = dense(x, f"dense{number}", units, activation)
    return x


def alexnet(x: Tensor, activation: str = "relu", dropout: float = 0.5) -> Tensor:
    """Build AlexNet (Krizhevsky et al. 2012), in one tower and without response normalisation."""
    x = conv(x, "conv1", 96, 11, activation, stride=4, padding="valid")
    x = layers.MaxPooling2D(3, 2, name="pool1")(x)
    x = layers.MaxPooling2D(3, 2, name="pool2")(conv(x, "conv2", 256, 5, activation))
    for number, filters in enumerate((384, 384, 256), 3):
        x = conv(x, f"conv{number}", filters, 3, activation)
    x = layers.Flatten(name="flatten")(layers.MaxPooling2D(3, 2, name="pool5")(x))
    for name in ("dense1", "dense2"):
        x = layers.Dropout(dropout, name=f"{name}.drop")(dense(x, name, 4096, activation))
    return x


def cifar_cnn(x: Tensor, activation: str = "relu", dropout: float = 0.5) -> Tensor:
    """Build two pairs of convolutions and a dense layer. Feature maps get half its dropout."""
    for number, filters in enumerate((32, 64), 1):
        x = conv(x, f"conv{number}a", filters, 3, activation)
        x = conv(x, f"conv{number}b", filters, 3, activation, padding="valid")
        x = layers.MaxPooling2D(2, name=f"pool{number}")(x)
        x = layers.Dropout(dropout / 2, name=f"pool{number}.drop")(x)
    x = dense(layers.Flatten(name="flatten")(x), "dense", 512, activation)
    return layers.Dropout(dropout, name="dense.drop")(x)


def simple_cnn(x: Tensor, activation: str = "relu", dropout: float = 0.5) -> Tensor:
    """Build three convolutions, each followed by pooling, and a dense layer."""
    for number, filters in enumerate((32, 64, 128), 1):
        x = conv(x, f"conv{number}", filters, 3, activation)
        x = layers.MaxPooling2D(2, name=f"pool{number}")(x)
    x = dense(layers.Flatten(name="flatten")(x), "dense", 128, activation)
    return layers.Dropout(dropout, name="dense.drop")(x)
