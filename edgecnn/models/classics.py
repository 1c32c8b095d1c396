"""The early networks: normalised pixels in, a feature vector out."""

import numpy as np
from keras import layers

from edgecnn.models.blocks import Tensor, activate

_LUMA = (0.299, 0.587, 0.114)


def lenet5(x: Tensor) -> Tensor:
    # Grey inside the graph, so that the file takes RGB like every other model.
    grey = layers.Conv2D(1, 1, use_bias=False, trainable=False, name="grey")
    x = grey(x)
    grey.set_weights([np.reshape(_LUMA, (1, 1, 3, 1))])
    for number, filters in enumerate((6, 16), 1):
        x = activate(layers.Conv2D(filters, 5, name=f"conv{number}")(x), "relu", f"conv{number}")
        x = layers.MaxPooling2D(2, name=f"pool{number}")(x)
    x = layers.Flatten(name="flatten")(x)
    for number, units in enumerate((120, 84), 1):
        x = activate(layers.Dense(units, name=f"dense{number}")(x), "relu", f"dense{number}")
    return x
