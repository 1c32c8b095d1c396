"""The part of a task that needs Keras: its head, its loss, and its distance between outputs.

It is kept out of `edgecnn.tasks`, which a board must be able to import. A task that Keras cannot
train has no objective.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray
from scipy.special import log_softmax

from edgecnn.data.samples import Indices, Samples
from edgecnn.graph.graph import Array
from edgecnn.models.build import AddHead, add_logits
from edgecnn.runs.records import Metrics
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.errors import InputError
from edgecnn.settings import ResolvedTraining
from edgecnn.training.validation import selection_score, validation_metrics


@dataclass(frozen=True)
class Objective:
    """What training and compression must know of a task's outputs."""

    add_head: AddHead

    # For training on labels. `loss` and `accuracy` take Keras tensors of the targets and the
    # outputs, and return one value for each photo.
    targets: Callable[[Samples, Indices], Array]
    loss: Callable[[Any, Any, ResolvedTraining], Any]
    accuracy: Callable[[Any, Any], Any]
    validate: Callable[[Array, Samples], Metrics]
    selection_score: Callable[[Metrics], tuple[float, ...]]  # the best epoch has the greatest

    # For compression, which keeps a model's outputs close to a reference model's.
    # The squared distance for each photo, from Keras tensors of the reference's and the model's.
    distance: Callable[[Any, Any], Any]
    # The typical size of the outputs, in the same unit as that distance.
    output_variance: Callable[[Array], float]
    # Random vectors of a given shape, which leave out any direction that the distance ignores.
    random_directions: Callable[[np.random.Generator, tuple[int, ...]], NDArray[np.float64]]
    # Metrics of the reference's and the model's outputs on some photos, with "val_divergence".
    validate_against: Callable[[Array, Array, Samples], Metrics]


def objective_for(task: str) -> Objective:
    """Return a task's objective, or refuse a task that Keras cannot train."""
    if task not in OBJECTIVES:
        raise InputError(f"edgecnn cannot train a Keras model for {task}. Choose a YOLO --model.")
    return OBJECTIVES[task]


def cross_entropy(targets: Any, logits: Any, settings: ResolvedTraining) -> Any:
    """Return each photo's label-smoothed cross-entropy. Both tensors are (photos, classes)."""
    return keras.losses.categorical_crossentropy(
        targets, logits, from_logits=True, label_smoothing=settings.label_smoothing
    )


def _class_probabilities(samples: Samples, indices: Indices) -> Array:
    classes = np.arange(len(samples.classes))
    rows = np.asarray(samples.targets[indices, np.newaxis] == classes, np.float32)
    for row, index in zip(rows, indices, strict=True):
        row[:] = samples.soft_labels.get(samples.photos[index].sha256, row)
    return rows


# Adding one number to all the logits changes no probability, so the next three ignore their mean.


def _logit_distance(reference: Any, logits: Any) -> Any:
    return ops.var(logits - reference, axis=-1)


def _logit_variance(logits: Array) -> float:
    return float(logits.var(axis=1).mean())


def _centred_signs(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float64]:
    signs = rng.choice([-1.0, 1.0], shape)
    return np.asarray(signs - signs.mean(axis=1, keepdims=True))


def _validate_against_logits(reference: Array, logits: Array, samples: Samples) -> Metrics:
    reference_logs = log_softmax(reference, axis=1)
    logs = log_softmax(logits, axis=1)
    kl_divergence = (np.exp(reference_logs) * (reference_logs - logs)).sum(axis=1)
    return {
        "val_divergence": float(kl_divergence.mean()),
        "val_accuracy": float((logs.argmax(axis=1) == samples.targets).mean()),
    }


OBJECTIVES = {
    CLASSIFICATION: Objective(
        add_head=add_logits,
        targets=_class_probabilities,
        loss=cross_entropy,
        accuracy=keras.metrics.categorical_accuracy,
        validate=lambda logits, samples: validation_metrics(logits, samples.targets),
        selection_score=selection_score,
        distance=_logit_distance,
        output_variance=_logit_variance,
        random_directions=_centred_signs,
        validate_against=_validate_against_logits,
    )
}
