"""A network and photos that are small enough to check a method against its naive version."""

from pathlib import Path

import keras
import numpy as np
from keras import layers

from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.folders import read_class_folders
from edgecnn.data.samples import Samples
from edgecnn.exporters.keras_import import logits_graph
from edgecnn.runtime.card import Preprocessing
from tests.support import write_noise

SIZE = 8


def noise_samples(count, seed=0):
    root = write_noise(Path(f"noise-{seed}"), {"a": count}, seed, SIZE)
    dataset = read_class_folders(root)
    cache = PixelCache(Preprocessing(SIZE, SIZE))
    cache.add(dataset.photos)
    return Samples(dataset.photos, dataset.classes, cache)


def all_pixels(samples):
    return samples.pixels(range(len(samples))).astype(np.float32)


def small_graph(activation="relu"):
    """Its layers are "first", "second" and "head", and it has ten logits."""
    keras.utils.set_random_seed(0)
    stack = [
        layers.Conv2D(6, 3, strides=2, activation=activation, name="first"),
        layers.Conv2D(8, 1, activation=activation, name="second"),
        layers.Flatten(),
        layers.Dense(10, name="head"),
    ]
    model = keras.Sequential([keras.Input((SIZE, SIZE, 3)), *stack])
    # The first layer centres and scales the pixels, as a trained one would.
    kernel = model.get_layer("first").get_weights()[0] / 64
    model.get_layer("first").set_weights([kernel, -127.5 * kernel.sum(axis=(0, 1, 2))])
    return logits_graph(model)


def output_of(graph, pixels, layer="head"):
    model = graph.build()
    return keras.ops.convert_to_numpy(
        keras.Model(model.input, model.get_layer(layer).output)(pixels)
    )
