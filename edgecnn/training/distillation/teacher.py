"""Learn from a trained model of any architecture and resolution (`--teacher`, the search).

The student learns the labels, the teacher's probabilities (Hinton et al. 2015) and, through a
linear projection that only training uses, the teacher's features.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import keras
import numpy as np
from keras import ops
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge

from edgecnn.data.samples import Samples
from edgecnn.graph.graph import Array, Graph, Node
from edgecnn.models.build import LOGITS
from edgecnn.training.batches import LabelledBatches
from edgecnn.training.distillation.function_matching import (
    DistillationBatches,
    student_learner,
    with_features,
)
from edgecnn.training.finetune import FineTuneLayer, KernelConstraints
from edgecnn.training.frozen_model import Forward, frozen_forward
from edgecnn.training.inference import predict
from edgecnn.training.learners import Learner
from edgecnn.training.objectives import objective_for

_PROJECTION = "feature_projection"
_MAX_FEATURES = 256
_PHOTOS_FOR_PCA = 2000
_BATCHES_FOR_PROJECTION = 100
_ROWS_TO_FIT = 100_000  # a detector has a row of features for each cell
_RIDGE = 0.3
# The weight of the features' error, against 1 for the classes.
_FEATURE_WEIGHT = 4.0
# The labels' share of the class targets. The teacher has the rest.
_LABEL_SHARE = 0.5
# A teacher is run on at least about this many views of each photo.
_FEWEST_VIEWS = 10


@dataclass(frozen=True)
class Teacher:
    """A trained model, and the photos that it teaches on."""

    graph: Graph  # pixels to logits
    classes: Sequence[str]  # in the order of those logits
    train: Samples  # the students' labelled photos, preprocessed as the teacher needs
    _forwards: dict[tuple[int, ...], Forward] = field(default_factory=dict, repr=False)

    @property
    def feature_count(self) -> int:
        return int(self._with_components.outputs[1].shape[-1])

    def teaching(self, batches: LabelledBatches, shape: tuple[int, ...]) -> DistillationBatches:
        """Add this teacher's outputs to the targets of a student whose output has this shape."""
        blend = objective_for(self.train.task).blend
        return DistillationBatches(
            batches,
            self.forward(shape),
            teacher_photos=batches.samples.decoded_as(self.train.cache.preprocessing),
            blend=lambda taught, labels: blend(taught, labels, _LABEL_SHARE),
        )

    def forward(self, shape: tuple[int, ...]) -> Forward:
        """Return a function that gives such a student's targets, and then the features."""
        if shape not in self._forwards:
            model = self._with_components
            outputs, components = model.outputs
            order = [self.classes.index(name) for name in self.train.classes]
            targets = objective_for(self.train.task).teach(outputs, order, shape)
            if grid := shape[:-1]:
                components = ops.image.resize(components, grid)
            work = _FEWEST_VIEWS * len(self.train) * self.graph.macs
            # The layers of an imported model may be beyond the converter, so Keras runs those.
            has_other_layers = any(node.call for node in self.graph.nodes)
            self._forwards[shape] = frozen_forward(
                with_features(model, targets, [components]), 0 if has_other_layers else work
            )
        return self._forwards[shape]

    @cached_property
    def _with_components(self) -> keras.Model:
        """The model, with the principal components of its features as a second output."""
        model = self.graph.build()
        features = model.layers[-1].input
        grid = model.output.shape[1:-1]  # a classifier has none
        if not grid:
            features = keras.layers.Flatten(name="teacher-features")(features)
        count = min(_PHOTOS_FOR_PCA, max(8, _ROWS_TO_FIT // math.prod(grid)))
        values = predict(keras.Model(model.input, features), self.train.balanced_sample(count, 0))
        values = values.reshape(-1, values.shape[-1])
        pca = PCA(min(_MAX_FEATURES, *values.shape), random_state=0).fit(values)
        kernel = pca.components_.T / np.sqrt(pca.explained_variance_.mean() + 1e-12)
        projection = keras.layers.Dense(kernel.shape[1], name="teacher-components")
        components = projection(features)
        projection.set_weights([kernel, -pca.mean_ @ kernel])
        return keras.Model(model.input, [model.output, components])


class Student:
    """A learner, with a projection from its features onto the teacher's."""

    def __init__(self, learner: Learner, teacher: Teacher, *, is_pretrained: bool) -> None:
        features = learner.model.get_layer(LOGITS).input
        self._backbone = keras.Model(learner.model.input, features)
        width = teacher.feature_count
        if is_pretrained:
            kernel = np.zeros((features.shape[-1], width), np.float32)
            node = Node(_PROJECTION, "Dense", {}, [], {"kernel": kernel}, features.shape[1:-1])
            self._projection = FineTuneLayer(node, KernelConstraints(), "float32")
        else:
            self._projection = keras.layers.Dense(width, name=_PROJECTION, dtype="float32")
        self.learner = student_learner(learner, [self._projection(features)], _FEATURE_WEIGHT)

    def fit_projection(self, batches: DistillationBatches) -> None:
        """Fit a pretrained student's projection by ridge regression.

        The errors of a random one would undo what the student knows.
        """
        width = self._projection.start_bias.shape[0]
        inputs: list[Array] = []
        outputs: list[Array] = []
        for pixels, targets, _ in itertools.islice(batches.epoch(1), _BATCHES_FOR_PROJECTION):
            rows = np.asarray(self._backbone.predict_on_batch(pixels), np.float32)
            inputs.append(rows.reshape(-1, rows.shape[-1]))
            cells = len(inputs[-1]) // len(pixels)
            outputs.append(targets[:, -cells * width :].reshape(-1, width))
            if sum(map(len, inputs)) > _ROWS_TO_FIT:
                break
        features = np.concatenate(inputs)
        ridge = Ridge(_RIDGE * features.shape[1] * features.var() + 1e-9)
        ridge.fit(features, np.concatenate(outputs))
        self._projection.start_kernel.assign(ridge.coef_.reshape(width, -1).T)
        self._projection.start_bias.assign(ridge.intercept_)
