"""Distillation as function matching (Beyer et al. 2022), with the teacher's features as well.

Teacher and student see the very same crop, mirror and mixup, drawn afresh each time. A few outputs
say little about a photo, and features say much of what the teacher knows (Romero et al. 2015).
Both models give one row for each photo: their outputs, and then their features.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from edgecnn.data.samples import Indices, Samples
from edgecnn.training.augment import Views
from edgecnn.training.batches import Batch, LabelledBatches
from edgecnn.training.frozen_model import Forward
from edgecnn.training.learners import Learner


def with_features(model: keras.Model, outputs: Any, features: Sequence[Any]) -> keras.Model:
    """Return a model that gives `outputs` and then these tensors of `model`, as one row.

    The features must be scaled so that a student that knows nothing has a mean squared error of 1.
    """
    rows = [ops.reshape(tensor, (-1, int(np.prod(tensor.shape[1:])))) for tensor in features]
    return keras.Model(model.input, ops.concatenate([outputs, *rows], axis=1) if rows else outputs)


def student_learner(learner: Learner, features: Sequence[Any], feature_weight: float) -> Learner:
    """Add the error in these features to a learner's loss."""
    if not features:
        return learner
    count = learner.model.output.shape[-1]

    def loss(targets: Any, outputs: Any) -> Any:
        feature_error = ops.mean(ops.square(outputs[:, count:] - targets[:, count:]), axis=1)
        return learner.loss(targets[:, :count], outputs[:, :count]) + feature_weight * feature_error

    def accuracy(targets: Any, outputs: Any) -> Any:
        return learner.accuracy(targets[:, :count], outputs[:, :count])

    return Learner(with_features(learner.model, learner.model.output, features), loss, accuracy)


@dataclass(frozen=True, kw_only=True)
class DistillationBatches(LabelledBatches):
    """Batches whose targets are the teacher's row for each view."""

    teacher: Forward
    teacher_photos: Samples  # the same photos, preprocessed as the teacher needs
    label_share: float = 0  # of the targets for the outputs. The teacher has the rest

    def batch(self, views: Views, indices: Indices) -> Batch:
        targets = self.teacher(views.apply(indices, self.teacher_photos.pixels(indices)))
        if not self.label_share:
            return self.pixels(views, indices), targets
        pixels, labels, weights = super().batch(views, indices)
        outputs = targets[:, : labels.shape[1]]  # a view, changed in place
        outputs += self.label_share * (labels - outputs)
        return pixels, targets, weights
