"""The part of a task that needs Keras: its batches, its loss, and its distance between outputs.

It is kept out of `edgecnn.tasks`, which a board must be able to import.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy.special import log_softmax, softmax

from edgecnn.data.samples import Samples
from edgecnn.graph.graph import Array
from edgecnn.runs.records import Metrics
from edgecnn.runtime.card import CLASSIFICATION, DETECTION
from edgecnn.settings import ResolvedTraining
from edgecnn.tasks import Outputs
from edgecnn.training import validation
from edgecnn.training.batches import LabelledBatches
from edgecnn.training.detection import teaching
from edgecnn.training.detection import validation as box_validation
from edgecnn.training.detection.batches import BoxBatches
from edgecnn.training.detection.loss import balancing_weights, detection_loss, weighted_change

# From Keras tensors of the targets and the outputs, to one value for each photo.
PerPhoto = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Objective:
    """What training and compression must know of a task's outputs, before any activation."""

    # From one photo's outputs to those of a finished .tflite file.
    as_file_outputs: Callable[[Array], Outputs]

    # For training on labels. `loss` makes the loss for the training photos.
    batches: type[LabelledBatches]
    loss: Callable[[Samples, ResolvedTraining], PerPhoto]
    accuracy: PerPhoto | None
    validate: Callable[[Array, Samples], Metrics]
    selection_score: Callable[[Metrics], tuple[float, ...]]  # the best epoch has the greatest

    # For learning from a teacher. The first makes the student's targets of the teacher's outputs,
    # given the teacher's classes that the student has, in order, and the student's output shape.
    # The second mixes those targets with a share of the labels'.
    teach: Callable[[Any, list[int], tuple[int, ...]], Any]
    blend: Callable[[Array, Array, float], Array]

    # For compression, which keeps a model's outputs close to a reference model's. This takes Keras
    # tensors of both, and returns the difference, less any part of it that changes no answer.
    change: Callable[[Any, Any], Any]
    # The typical size of the outputs, in the unit of `distance`.
    output_variance: Callable[[Array], float]
    # Metrics of the reference's and the model's outputs on some photos, with "val_divergence".
    validate_against: Callable[[Array, Array, Samples], Metrics]
    least_output: float | None = None  # a lower one changes no answer, so int8 need not hold it

    def distance(self, reference: Any, outputs: Any) -> Any:
        """Return each photo's mean squared change."""
        squares = ops.square(self.change(reference, outputs))
        return ops.mean(squares, axis=tuple(range(1, len(squares.shape))))


def objective_for(task: str) -> Objective:
    return _OBJECTIVES[task]


def cross_entropy(targets: Any, logits: Any, settings: ResolvedTraining) -> Any:
    """Return each photo's label-smoothed cross-entropy. Both tensors are (photos, classes)."""
    return keras.losses.categorical_crossentropy(
        targets, logits, from_logits=True, label_smoothing=settings.label_smoothing
    )


def _logit_change(reference: Any, logits: Any) -> Any:
    """Adding one number to all the logits changes no probability, so their mean is left out."""
    change = logits - reference
    return change - ops.mean(change, axis=-1, keepdims=True)


def _validate_against_logits(reference: Array, logits: Array, samples: Samples) -> Metrics:
    reference_logs = log_softmax(reference, axis=1)
    logs = log_softmax(logits, axis=1)
    kl_divergence = (np.exp(reference_logs) * (reference_logs - logs)).sum(axis=1)
    return {
        "val_divergence": float(kl_divergence.mean()),
        "val_accuracy": float((logs.argmax(axis=1) == samples.targets).mean()),
    }


def _grid_distance(reference: Array, grids: Array) -> float:
    distances = objective_for(DETECTION).distance(*map(ops.convert_to_tensor, (reference, grids)))
    return float(ops.convert_to_numpy(distances).mean())


def _grid_variance(grids: Array) -> float:
    return _grid_distance(grids, np.broadcast_to(grids.mean(axis=(0, 1, 2)), grids.shape))


def _validate_against_grids(reference: Array, grids: Array, samples: Samples) -> Metrics:
    return {
        "val_divergence": _grid_distance(reference, grids) / (_grid_variance(reference) or 1),
        "val_map50": box_validation.map50(grids, samples),
    }


_OBJECTIVES = {
    CLASSIFICATION: Objective(
        as_file_outputs=lambda logits: [softmax(logits)],
        batches=LabelledBatches,
        loss=lambda _, settings: partial(cross_entropy, settings=settings),
        accuracy=keras.metrics.categorical_accuracy,
        validate=lambda logits, samples: validation.validation_metrics(logits, samples.targets),
        selection_score=validation.selection_score,
        teach=lambda logits, classes, _: ops.softmax(ops.take(logits, np.array(classes), axis=1)),
        blend=lambda taught, labels, share: taught + share * (labels - taught),
        change=_logit_change,
        output_variance=lambda logits: float(logits.var(axis=1).mean()),
        validate_against=_validate_against_logits,
    ),
    DETECTION: Objective(
        as_file_outputs=box_validation.as_file_outputs,
        batches=BoxBatches,
        loss=lambda train, settings: partial(
            detection_loss, class_weights=balancing_weights(train) if settings.balance else 1.0
        ),
        accuracy=None,
        validate=box_validation.validation_metrics,
        selection_score=box_validation.selection_score,
        teach=teaching.teachers_targets,
        blend=teaching.blend_targets,
        change=weighted_change,
        output_variance=_grid_variance,
        validate_against=_validate_against_grids,
        least_output=-6,
    ),
}
