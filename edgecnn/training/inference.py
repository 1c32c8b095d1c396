"""Run a Keras model over photos."""

import keras
import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Samples
from edgecnn.progress import Advance

# Pixels in one batch: large enough to keep a CPU busy, and small enough to stay in its cache.
_BATCH_PIXELS = 16 * 160 * 160


def predict(
    model: keras.Model, samples: Samples, advance: Advance | None = None
) -> NDArray[np.float32]:
    rule = samples.cache.rule
    size = min(256, max(4, _BATCH_PIXELS // (rule.width * rule.height)))
    outputs = []
    for batch in samples.batches(size):
        outputs.append(np.asarray(model.predict_on_batch(batch.astype(np.float32)), np.float32))
        if advance:
            advance(len(batch))
    return np.concatenate(outputs)
