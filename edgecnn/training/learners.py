"""A classifier as the training loop sees it, which may have more outputs than will ship."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras

from edgecnn.settings import ResolvedTraining


class Learner(NamedTuple):
    model: keras.Model
    # Of the targets and the outputs, for each photo.
    loss: Callable[[Any, Any], Any]
    accuracy: Callable[[Any, Any], Any]


def class_loss(wanted: Any, logits: Any, settings: ResolvedTraining) -> Any:
    return keras.losses.categorical_crossentropy(wanted, logits, True, settings.label_smoothing)


def from_labels(model: keras.Model, settings: ResolvedTraining) -> Learner:
    def loss(wanted: Any, logits: Any) -> Any:
        return class_loss(wanted, logits, settings)

    return Learner(model, loss, keras.metrics.categorical_accuracy)
