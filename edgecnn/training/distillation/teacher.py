"""Learn from a trained classifier of any architecture and resolution (`--teacher`, the search).

The student learns the labels, the teacher's probabilities (Hinton et al. 2015) and, through a
linear projection that only training uses, the teacher's features.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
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

_PROJECTION = "feature_projection"
_MAX_FEATURES = 256
_PHOTOS_FOR_PCA = 2000
_BATCHES_FOR_PROJECTION = 100
_RIDGE = 0.3
# The weight of the features' error, against 1 for the classes.
_FEATURE_WEIGHT = 4.0
# The labels' share of the class targets. The teacher has the rest.
_LABEL_SHARE = 0.5
# A teacher is run on at least about this many views of each photo.
_FEWEST_VIEWS = 10


@dataclass(frozen=True)
class Teacher:
    """A trained classifier, and the photos that it teaches on."""

    graph: Graph  # pixels to logits
    classes: Sequence[str]  # in the order of those logits
    train: Samples  # the students' labelled photos, preprocessed as the teacher needs

    @cached_property
    def forward(self) -> Forward:
        """Gives the probabilities in the students' class order, and then the features."""
        work = _FEWEST_VIEWS * len(self.train) * self.graph.macs
        # The layers of an imported model may be beyond the converter, so Keras runs those.
        has_other_layers = any(node.call for node in self.graph.nodes)
        return frozen_forward(self._model, 0 if has_other_layers else work)

    @property
    def feature_count(self) -> int:
        return int(self._model.output.shape[-1]) - len(self.train.classes)

    def teaching(self, batches: LabelledBatches) -> DistillationBatches:
        """Return the same batches, with this teacher's outputs added to their targets."""
        return DistillationBatches(
            samples=batches.samples,
            settings=batches.settings,
            size=batches.size,
            teacher=self.forward,
            teacher_photos=batches.samples.decoded_as(self.train.cache.preprocessing),
            label_share=_LABEL_SHARE,
        )

    @cached_property
    def _model(self) -> keras.Model:
        model = self.graph.build()
        features = keras.layers.Flatten(name="teacher-features")(model.layers[-1].input)
        sample = self.train.balanced_sample(_PHOTOS_FOR_PCA, 0)
        values = predict(keras.Model(model.input, features), sample)
        pca = PCA(min(_MAX_FEATURES, *values.shape), random_state=0).fit(values)
        kernel = pca.components_.T / np.sqrt(pca.explained_variance_.mean() + 1e-12)
        projection = keras.layers.Dense(kernel.shape[1], name="teacher-components")
        components = projection(features)
        projection.set_weights([kernel, -pca.mean_ @ kernel])
        order = np.array([self.classes.index(name) for name in self.train.classes])
        probabilities = ops.softmax(ops.take(model.output, order, axis=1))
        return with_features(model, probabilities, [components])


class Student:
    """A classifier's learner, with a projection from its features onto the teacher's."""

    def __init__(self, learner: Learner, teacher: Teacher, *, is_pretrained: bool) -> None:
        features = learner.model.get_layer(LOGITS).input
        self._backbone = keras.Model(learner.model.input, features)
        width = teacher.feature_count
        if is_pretrained:
            kernel = np.zeros((features.shape[-1], width), np.float32)
            node = Node(_PROJECTION, "Dense", config={}, inputs=[], weights={"kernel": kernel})
            self._projection = FineTuneLayer(node, KernelConstraints(), "float32")
        else:
            self._projection = keras.layers.Dense(width, name=_PROJECTION, dtype="float32")
        self.learner = student_learner(learner, [self._projection(features)], _FEATURE_WEIGHT)

    def fit_projection(self, batches: LabelledBatches) -> None:
        """Fit a pretrained student's projection by ridge regression.

        The errors of a random one would undo what the student knows.
        """
        width = self._projection.start_bias.shape[0]
        inputs: list[Array] = []
        outputs: list[Array] = []
        for pixels, targets, _ in itertools.islice(batches.epoch(1), _BATCHES_FOR_PROJECTION):
            inputs.append(np.asarray(self._backbone.predict_on_batch(pixels), np.float32))
            outputs.append(targets[:, -width:])
        features = np.concatenate(inputs)
        ridge = Ridge(_RIDGE * features.shape[1] * features.var() + 1e-9)
        ridge.fit(features, np.concatenate(outputs))
        self._projection.start_kernel.assign(ridge.coef_.reshape(width, -1).T)
        self._projection.start_bias.assign(ridge.intercept_)
