"""Let a small input look at the centre of the frame alone, where that is clearly better.

A network that was trained on crops expects its subject to be larger than it is in the whole frame
(Touvron et al. 2019), and a small input has no pixels to spare for an empty border.
"""

from dataclasses import replace

import keras

from edgecnn.data.samples import Samples
from edgecnn.runs.records import Metrics
from edgecnn.runtime.preprocessing import BoxXYXY
from edgecnn.training.inference import predict
from edgecnn.training.validation import brier_errors, is_clearly_greater, validation_metrics

# The share of each side to keep, in the order in which they are tried.
_SIDES = (0.875, 0.75)


def choose_central_crop(model: keras.Model, val: Samples) -> tuple[BoxXYXY, Metrics] | None:
    """Return the best region of interest and its metrics, or None if the whole frame is as good."""
    whole = brier_errors(predict(model, val), val.targets)
    better = []
    for side in _SIDES:
        margin = (1 - side) / 2
        roi = (margin, margin, 1 - margin, 1 - margin)
        logits = predict(model, val.decoded_as(replace(val.cache.preprocessing, roi=roi)))
        errors = brier_errors(logits, val.targets)
        if is_clearly_greater(whole, errors, val.targets):
            better.append((roi, validation_metrics(logits, val.targets)))
    return min(better, key=lambda option: option[1]["val_brier"], default=None)
