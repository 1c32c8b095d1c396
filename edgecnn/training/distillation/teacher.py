"""Learn from a teacher of any architecture and resolution, as well as from the labels.

The student copies the teacher's probabilities and, through a linear map, its features. A few
classes say little about a photo, and a teacher's features say much of what it knows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import ops
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge

from edgecnn.data.samples import Indices, Samples
from edgecnn.graph.graph import Array, Graph, Node
from edgecnn.models.build import LOGITS
from edgecnn.progress import working
from edgecnn.settings import ResolvedTraining
from edgecnn.training.batches import LabelledBatches, Targets
from edgecnn.training.finetune import FineTuneLayer, KernelConstraints
from edgecnn.training.inference import predict
from edgecnn.training.learners import class_loss

_HINTS = "hints"
_MOST_HINTS = 256
_PHOTOS_FOR_HINTS = 2000
# Of the features' error, against 1 for the classes.
_HINT_WEIGHT = 4.0
_TEACHERS_SHARE = 0.5
_RIDGE = 0.3
# The teacher costs more than the student, so a short course shows it this many views of a photo.
_VIEWS = 4
_SHORT_COURSE = 30


@dataclass(frozen=True)
class Teacher:
    """Remembers its answers, so that students who see the same views share the cost."""

    graph: Graph  # pixels to logits
    classes: Sequence[str]  # in the order of those logits
    train: Samples  # the students' training photos, preprocessed as the teacher needs
    _answers: dict[Any, Array] = field(default_factory=dict)

    def answers(self, settings: ResolvedTraining, epoch: int) -> Array:
        """For each photo as that epoch shows it: the probabilities, and then the hints."""
        key = settings.augment, settings.seed, epoch
        if key not in self._answers:
            if epoch > _VIEWS:  # it will not come again
                for old in [old for old in self._answers if old[-1] > _VIEWS]:
                    del self._answers[old]
            views = LabelledBatches(self.train, settings).views(epoch)
            with working("Asking the teacher", len(self.train)) as advance:
                self._answers[key] = predict(self._model, self.train, advance, views)
        return self._answers[key]

    @property
    def hint_count(self) -> int:
        return int(self._model.output.shape[-1]) - len(self.train.classes)

    @cached_property
    def _model(self) -> keras.Model:
        model = self.graph.build()
        features = keras.layers.Flatten(name="tutor-features")(model.layers[-1].input)
        sample = self.train.balanced_sample(_PHOTOS_FOR_HINTS, 0)
        values = predict(keras.Model(model.input, features), sample)
        # Their main directions, scaled so that a student who knows nothing has an error of 1.
        pca = PCA(min(_MOST_HINTS, *values.shape), random_state=0).fit(values)
        kernel = pca.components_.T / np.sqrt(pca.explained_variance_.mean() + 1e-12)
        hints = keras.layers.Dense(kernel.shape[1], name="tutor-hints")
        order = np.array([self.classes.index(name) for name in self.train.classes])
        outputs = ops.concatenate(
            [ops.softmax(ops.take(model.output, order, axis=1)), hints(features)], axis=1
        )
        hints.set_weights([kernel, -pca.mean_ @ kernel])
        return keras.Model(model.input, outputs)


@dataclass(frozen=True)
class DistillationBatches(LabelledBatches):
    tutor: Teacher

    def view_number(self, epoch: int) -> int:
        return (epoch - 1) % _VIEWS + 1 if self.settings.epochs <= _SHORT_COURSE else epoch

    def targets(self, epoch: int) -> Targets:
        labels = super().targets(epoch)
        answers = self.tutor.answers(self.settings, self.view_number(epoch))

        def mixed(chosen: Indices) -> Array:
            wanted = answers[chosen]
            classes = wanted[:, : len(self.samples.classes)]
            classes += (1 - _TEACHERS_SHARE) * (labels(chosen) - classes)
            return wanted

        return mixed


class Student:
    """A student with one more output, which training fits to the hints and then throws away."""

    def __init__(self, student: keras.Model, tutor: Teacher, settings: ResolvedTraining) -> None:
        self._tutor, self._settings, self._classes = tutor, settings, student.output.shape[-1]
        features = student.get_layer(LOGITS).input
        self._backbone = keras.Model(student.input, features)
        if settings.transfers:
            kernel = np.zeros((features.shape[-1], tutor.hint_count), np.float32)
            self._map = FineTuneLayer(
                Node(_HINTS, "Dense", {}, [], {"kernel": kernel}), KernelConstraints(), "float32"
            )
        else:
            self._map = keras.layers.Dense(tutor.hint_count, name=_HINTS, dtype="float32")
        outputs = ops.concatenate([student.output, self._map(features)], axis=1)
        self.model = keras.Model(student.input, outputs)

    def fit_map(self, train: Samples) -> None:
        """For a pretrained student. A random map's errors would undo what it knows."""
        some = replace(train, photos=train.photos[: 2 * _PHOTOS_FOR_HINTS])
        views = LabelledBatches(train, self._settings).views(1)
        features = predict(self._backbone, some, views=views)
        hints = self._tutor.answers(self._settings, 1)[: len(some), self._classes :]
        ridge = Ridge(_RIDGE * features.shape[1] * features.var() + 1e-9).fit(features, hints)
        self._map.start_kernel.assign(ridge.coef_.reshape(hints.shape[1], -1).T)
        self._map.start_bias.assign(ridge.intercept_)

    def loss(self, wanted: Any, given: Any) -> Any:
        classes = self._classes
        on_classes = class_loss(wanted[:, :classes], given[:, :classes], self._settings)
        on_hints = ops.mean(ops.square(given[:, classes:] - wanted[:, classes:]), axis=1)
        return on_classes + _HINT_WEIGHT * on_hints

    def accuracy(self, wanted: Any, given: Any) -> Any:
        classes = self._classes
        return keras.metrics.categorical_accuracy(wanted[:, :classes], given[:, :classes])
