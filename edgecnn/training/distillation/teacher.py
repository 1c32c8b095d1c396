"""Knowledge distillation from a teacher of any architecture and resolution (`--teacher`).

Besides the labels, the student learns the teacher's probabilities (Hinton et al. 2015) and,
through a linear projection, its features (as in FitNets, Romero et al. 2015). A few classes say
little about a photo, and a teacher's features say much of what it knows.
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
from edgecnn.settings import Augmentation, ResolvedTraining
from edgecnn.training.batches import LabelledBatches, Targets
from edgecnn.training.finetune import FineTuneLayer, KernelConstraints
from edgecnn.training.inference import predict
from edgecnn.training.objectives import cross_entropy

_PROJECTION = "feature_projection"
_MAX_FEATURES = 256
_PHOTOS_FOR_PCA = 2000
_PHOTOS_FOR_PROJECTION = 4000
_RIDGE = 0.3
# The weight of the features' error, against 1 for the classes.
_FEATURE_WEIGHT = 4.0
# The teacher's share of the class targets. The labels have the rest.
_TEACHER_SHARE = 0.5
# The teacher costs more than the student, so a short schedule repeats a few views of each photo.
_REPEATED_VIEWS = 4
_SHORT_SCHEDULE_EPOCHS = 30


@dataclass(frozen=True)
class Teacher:
    """A trained classifier whose outputs are cached, for students that see the same views."""

    graph: Graph  # pixels to logits
    classes: Sequence[str]  # in the order of those logits
    train: Samples  # the students' training photos, preprocessed as the teacher needs
    # By augmentation, seed and view number.
    _cache: dict[tuple[Augmentation, int, int], Array] = field(default_factory=dict)

    def targets(self, settings: ResolvedTraining, view_number: int) -> Array:
        """Return (photos, classes + features): probabilities and feature targets for one view."""
        key = settings.augment, settings.seed, view_number
        if key not in self._cache:
            if view_number > _REPEATED_VIEWS:  # such views never come again, so one is enough
                for stale in [cached for cached in self._cache if cached[-1] > _REPEATED_VIEWS]:
                    del self._cache[stale]
            views = LabelledBatches(self.train, settings).views(view_number)
            with working("Running the teacher", len(self.train)) as advance:
                self._cache[key] = predict(self._model, self.train, advance, views)
        return self._cache[key]

    @property
    def feature_count(self) -> int:
        return int(self._model.output.shape[-1]) - len(self.train.classes)

    @cached_property
    def _model(self) -> keras.Model:
        """Maps pixels to probabilities in the students' class order, followed by features."""
        model = self.graph.build()
        features = keras.layers.Flatten(name="teacher-features")(model.layers[-1].input)
        sample = self.train.balanced_sample(_PHOTOS_FOR_PCA, 0)
        values = predict(keras.Model(model.input, features), sample)
        # The principal components, scaled so that a student that knows nothing has an error of 1.
        pca = PCA(min(_MAX_FEATURES, *values.shape), random_state=0).fit(values)
        kernel = pca.components_.T / np.sqrt(pca.explained_variance_.mean() + 1e-12)
        components = keras.layers.Dense(kernel.shape[1], name="teacher-components")
        order = np.array([self.classes.index(name) for name in self.train.classes])
        probabilities = ops.softmax(ops.take(model.output, order, axis=1))
        outputs = ops.concatenate([probabilities, components(features)], axis=1)
        components.set_weights([kernel, -pca.mean_ @ kernel])
        return keras.Model(model.input, outputs)


@dataclass(frozen=True)
class DistillationBatches(LabelledBatches):
    """Batches whose targets mix the labels with the teacher's outputs for the same views."""

    teacher: Teacher

    def view_number(self, epoch: int) -> int:
        if self.settings.epochs > _SHORT_SCHEDULE_EPOCHS:
            return epoch
        return (epoch - 1) % _REPEATED_VIEWS + 1

    def targets(self, epoch: int) -> Targets:
        labels = super().targets(epoch)
        teacher_targets = self.teacher.targets(self.settings, self.view_number(epoch))

        def mixed(indices: Indices) -> Array:
            targets = teacher_targets[indices]
            probabilities = targets[:, : len(self.samples.classes)]  # a view, changed in place
            probabilities += (1 - _TEACHER_SHARE) * (labels(indices) - probabilities)
            return targets

        return mixed


class Student:
    """A classifier with a projection onto the teacher's features, which only training uses.

    Its outputs and its targets are (photos, classes + features).
    """

    def __init__(self, model: keras.Model, teacher: Teacher, settings: ResolvedTraining) -> None:
        self._teacher = teacher
        self._settings = settings
        self._class_count = model.output.shape[-1]
        features = model.get_layer(LOGITS).input
        self._backbone = keras.Model(model.input, features)
        width = teacher.feature_count
        if settings.transfers:
            kernel = np.zeros((features.shape[-1], width), np.float32)
            node = Node(_PROJECTION, "Dense", config={}, inputs=[], weights={"kernel": kernel})
            self._projection = FineTuneLayer(node, KernelConstraints(), "float32")
        else:
            self._projection = keras.layers.Dense(width, name=_PROJECTION, dtype="float32")
        outputs = ops.concatenate([model.output, self._projection(features)], axis=1)
        self.model = keras.Model(model.input, outputs)

    def fit_projection(self, train: Samples) -> None:
        """Fit a pretrained student's projection by ridge regression.

        The errors of a random one would undo what the student knows.
        """
        subset = replace(train, photos=train.photos[:_PHOTOS_FOR_PROJECTION])
        views = LabelledBatches(train, self._settings).views(1)
        features = predict(self._backbone, subset, views=views)
        targets = self._teacher.targets(self._settings, 1)[: len(subset), self._class_count :]
        ridge = Ridge(_RIDGE * features.shape[1] * features.var() + 1e-9).fit(features, targets)
        self._projection.start_kernel.assign(ridge.coef_.reshape(targets.shape[1], -1).T)
        self._projection.start_bias.assign(ridge.intercept_)

    def loss(self, targets: Any, outputs: Any) -> Any:
        count = self._class_count
        class_loss = cross_entropy(targets[:, :count], outputs[:, :count], self._settings)
        feature_loss = ops.mean(ops.square(outputs[:, count:] - targets[:, count:]), axis=1)
        return class_loss + _FEATURE_WEIGHT * feature_loss

    def accuracy(self, targets: Any, outputs: Any) -> Any:
        count = self._class_count
        return keras.metrics.categorical_accuracy(targets[:, :count], outputs[:, :count])
