"""Seeded random networks, with every way of joining channels that pruning must follow."""

import keras
import numpy as np
from keras import layers

SIDE = 8


def random_network(seed, several_outputs=False):
    """With `several_outputs`, some inner tensors are outputs too, as well as a second head."""
    rng = np.random.default_rng(seed)
    keras.utils.set_random_seed(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def conv(x, filters=None):
        x = layers.Conv2D(filters or pick(3, 5, 8), pick(1, 3), padding="same")(x)
        if pick(True, False):
            x = layers.BatchNormalization()(x)
        return layers.Activation(pick("relu", "relu6", "silu", "hard_silu", "linear"))(x)

    def squeeze_excite(x):
        gate = layers.GlobalAveragePooling2D()(x)
        gate = layers.Dense(4, activation="relu")(gate)
        gate = layers.Dense(x.shape[-1], activation=pick("sigmoid", "hard_sigmoid"))(gate)
        return layers.Multiply()([x, layers.Reshape((1, 1, x.shape[-1]))(gate)])

    blocks = [
        conv,
        squeeze_excite,
        lambda x: layers.Add()([x, conv(conv(x), x.shape[-1])]),
        lambda x: x + conv(x, x.shape[-1]) * 0.5,
        lambda x: layers.Concatenate()([conv(x), x, conv(x)]),
        lambda x: layers.DepthwiseConv2D(3, padding="same", depth_multiplier=pick(1, 2))(x),
        lambda x: layers.SeparableConv2D(6, 3, padding="same", activation="relu")(x),
        lambda x: layers.MaxPooling2D(2, padding="same")(layers.ZeroPadding2D(1)(x)),
    ]
    image = keras.Input((SIDE, SIDE, 3))
    x = conv(layers.Rescaling(1 / 127.5, -1)(image))
    for _ in range(4):
        x = pick(*blocks)(x)
    x = pick(layers.Flatten, layers.GlobalAveragePooling2D)()(x)
    x = layers.Dropout(0.5)(layers.Dense(6, activation="relu")(x))
    model = keras.Model(image, layers.Dense(3)(x))
    if several_outputs:
        inner = [layer.output for layer in model.layers[2:-1]]
        tapped = {f"tap{n}": inner[n] for n in rng.choice(len(inner), 3, replace=False)}
        boxes = layers.Dropout(0.5)(layers.Conv2D(4, 1, activation="hard_sigmoid")(conv(inner[0])))
        model = keras.Model(image, {"logits": model.output, "boxes": boxes, **tapped})
    for weight in model.weights:
        if weight.ndim == 1:
            weight.assign(rng.uniform(0.2, 1, weight.shape))
    return model


def pictures(count=4, side=SIDE):
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3)).astype(np.float32)


def outputs(graph):
    return as_arrays(graph.build()(pictures(side=graph.input_shape[0])))


def as_arrays(tensors):
    return keras.tree.map_structure(keras.ops.convert_to_numpy, tensors)
