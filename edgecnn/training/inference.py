"""Run a Keras model over photos."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from edgecnn.data.samples import Samples
from edgecnn.graph.graph import Array
from edgecnn.progress import Advance
from edgecnn.training.batches import Pictures
from edgecnn.training.data_parallel import replica_count

# Pixels in one batch: large enough to keep a CPU busy, and small enough to stay in its cache.
_BATCH_PIXELS = 16 * 160 * 160


def predict(
    model: keras.Model,
    samples: Samples,
    advance: Advance | None = None,
    views: Pictures | None = None,
) -> Array:
    """Return the model's outputs as (photos, outputs), on augmented `views` if they are given."""
    preprocessing = samples.cache.preprocessing
    photo_pixels = preprocessing.width * preprocessing.height
    size = max(4, min(256, len(samples), _BATCH_PIXELS // photo_pixels))
    size += -size % replica_count()
    outputs = []
    for start in range(0, len(samples), size):
        indices = np.arange(start, min(start + size, len(samples)))
        batch = views.show(samples, indices) if views else samples.pixels(indices)
        # One shape throughout: a second costs a new trace, and oneDNN crawls on a batch of one.
        padded = np.resize(batch, (size, *batch.shape[1:])).astype(np.float32)
        outputs.append(np.asarray(model.predict_on_batch(padded), np.float32)[: len(batch)])
        if advance:
            advance(len(batch))
    return np.concatenate(outputs)


def channel_moments(
    model: keras.Model, tensors: Sequence[Any], samples: Samples
) -> list[tuple[Array, Array]]:
    """Return the mean and the standard deviation of each channel, for each of these tensors."""
    moments = _PhotoMoments(dtype="float32", name="moments")(list(tensors))
    means, variances = np.split(predict(keras.Model(model.input, moments), samples), 2, axis=1)
    ends = np.cumsum([tensor.shape[-1] for tensor in tensors])[:-1]
    stds = np.sqrt(variances.mean(axis=0) + means.var(axis=0))
    return list(zip(np.split(means.mean(axis=0), ends), np.split(stds, ends), strict=True))


class _PhotoMoments(keras.layers.Layer):
    """Computes each photo's mean of every channel of every input, followed by their variances."""

    def call(self, tensors: list[Any]) -> Any:
        rows = [ops.reshape(x, (ops.shape(x)[0], -1, x.shape[-1])) for x in tensors]
        means = [ops.mean(x, axis=1) for x in rows]
        return ops.concatenate(means + [ops.var(x, axis=1) for x in rows], axis=1)
