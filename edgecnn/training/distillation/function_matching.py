"""Distillation as function matching (Beyer et al. 2022), with the teacher's features as well.

Teacher and student see the very same crop, mirror and mixup, drawn afresh each time. A few outputs
say little about a photo, and features say much of what the teacher knows (Romero et al. 2015).
Both models give one row for each photo: their outputs, and then their features.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from edgecnn.data.samples import Indices, Samples
from edgecnn.graph.graph import Array
from edgecnn.training.batches import Batch, LabelledBatches, Pictures
from edgecnn.training.frozen_model import Forward
from edgecnn.training.learners import Learner


def with_features(model: keras.Model, outputs: Any, features: Sequence[Any]) -> keras.Model:
    """Return a model that gives `outputs` and then these tensors of `model`, as one row.

    The features must be scaled so that a student that knows nothing has a mean squared error of 1.
    """
    if not features:
        return keras.Model(model.input, outputs)
    rows = [ops.reshape(x, (-1, math.prod(x.shape[1:]))) for x in (outputs, *features)]
    return keras.Model(model.input, ops.concatenate(rows, axis=1))


def student_learner(learner: Learner, features: Sequence[Any], feature_weight: float) -> Learner:
    """Add the error in these features to a learner's loss."""
    if not features:
        return learner
    shape = learner.model.output.shape[1:]
    count = math.prod(shape)

    def own_part(rows: Any) -> Any:
        return ops.reshape(rows[:, :count], (-1, *shape))

    def loss(targets: Any, outputs: Any) -> Any:
        feature_error = ops.mean(ops.square(outputs[:, count:] - targets[:, count:]), axis=1)
        return learner.loss(own_part(targets), own_part(outputs)) + feature_weight * feature_error

    def accuracy(targets: Any, outputs: Any) -> Any:
        assert learner.accuracy
        return learner.accuracy(own_part(targets), own_part(outputs))

    model = with_features(learner.model, learner.model.output, features)
    return Learner(model, loss, accuracy if learner.accuracy else None)


@dataclass(frozen=True)
class DistillationBatches:
    """The pictures of `labelled`, with the teacher's row for each as its targets."""

    labelled: LabelledBatches
    teacher: Forward
    teacher_photos: Samples  # the same photos, preprocessed as the teacher needs
    # Mixes the teacher's targets for the outputs with the labels'. Without it, no label is read.
    blend: Callable[[Array, Array], Array] | None = None

    def __len__(self) -> int:
        return len(self.labelled)

    def epoch(self, number: int) -> Iterator[Batch]:
        return itertools.starmap(self._batch, self.labelled.steps_of(number))

    def _batch(self, views: Pictures, indices: Indices) -> Batch:
        targets = self.teacher(views.show(self.teacher_photos, indices))
        if not self.blend:
            return self.labelled.pixels(views, indices), targets
        pixels, labels, weights = self.labelled.batch(views, indices)
        outputs = targets[:, : labels[0].size]  # a view, changed in place
        outputs[:] = self.blend(outputs.reshape(labels.shape), labels).reshape(outputs.shape)
        return pixels, targets, weights
