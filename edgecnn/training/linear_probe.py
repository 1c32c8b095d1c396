"""The first phase of transfer learning: a linear head on the frozen backbone's features."""

import time
import warnings
from dataclasses import dataclass
from functools import cached_property

import keras
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from edgecnn.data.samples import Indices, Samples
from edgecnn.graph.graph import Array, Graph
from edgecnn.models.build import LOGITS
from edgecnn.progress import working
from edgecnn.runs.records import Epoch
from edgecnn.settings import ResolvedTraining
from edgecnn.training.inference import predict
from edgecnn.training.validation import validation_metrics

# Features are held in memory, and a linear head gains little from more.
_MOST_PHOTOS = 20_000
# scikit-learn's C, for features of unit variance.
_INVERSE_PENALTY = 0.01
_FOLDS = 4


@dataclass(frozen=True)
class LinearProbe:
    """The backbone sees each photo once; a head is then a convex problem, solved in seconds."""

    graph: Graph  # as it was pretrained
    train: Samples
    val: Samples
    settings: ResolvedTraining

    @cached_property
    def photos(self) -> Samples:
        if len(self.train) > _MOST_PHOTOS:
            return self.train.balanced_sample(_MOST_PHOTOS, self.settings.seed)
        return self.train

    @cached_property
    def _features(self) -> tuple[Array, Array]:
        model = self.graph.build()
        backbone = keras.Model(model.input, model.get_layer(LOGITS).input)
        with working("Training the head", len(self.photos) + len(self.val)) as advance:
            return predict(backbone, self.photos, advance), predict(backbone, self.val, advance)

    def fit_head(self) -> tuple[Array, Array, Epoch]:
        """Its kernel, its bias and its figures."""
        start, targets = time.perf_counter(), self.photos.targets
        features, val_features = self._features
        kernel, bias = self._regression(features, targets)
        scale, loss = _best_scale(features @ kernel + bias, targets, self.settings.label_smoothing)
        kernel, bias = scale * kernel, scale * bias
        right = (features @ kernel + bias).argmax(axis=1) == targets
        metrics = {"accuracy": float(right.mean()), "loss": loss}
        metrics |= validation_metrics(val_features @ kernel + bias, self.val.targets)
        return kernel, bias, Epoch(0, "head", metrics, time.perf_counter() - start)

    def out_of_fold_probabilities(self) -> Array:
        """For each of `photos`, the probabilities from a head that was fitted without it."""
        features, targets = self._features[0], self.photos.targets
        # Dealt out class by class, so that every fold has its share of each.
        folds = np.argsort(np.argsort(targets, kind="stable")) % _FOLDS
        logits = np.zeros((len(targets), len(self.photos.classes)), np.float32)
        with working("Checking the labels", _FOLDS) as advance:
            for fold in range(_FOLDS):
                others = folds != fold
                if len(np.unique(targets[others])) == logits.shape[1]:
                    kernel, bias = self._regression(features[others], targets[others])
                    logits[~others] = features[~others] @ kernel + bias
                advance(1)
        return np.asarray(softmax(logits, axis=1))

    def _regression(self, features: Array, targets: Indices) -> tuple[Array, Array]:
        regression = LogisticRegression(
            C=_INVERSE_PENALTY / max(float(features.var()), 1e-12),
            class_weight="balanced" if self.settings.balance else None,
            max_iter=300,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.fit(features, targets)
        kernel, bias = regression.coef_.T, regression.intercept_
        if len(regression.classes_) == 2:  # it then gives only the difference of the two logits
            return np.hstack([-kernel, kernel]) / 2, np.hstack([-bias, bias]) / 2
        return kernel, bias


def _best_scale(logits: Array, targets: Indices, smoothing: float) -> tuple[float, float]:
    """Match the head's confidence to the smoothed loss, or fine-tuning begins by undoing it."""
    class_count = logits.shape[1]
    wanted = (1 - smoothing) * (targets[:, np.newaxis] == range(class_count))
    wanted += smoothing / class_count

    def loss(scale: float) -> float:
        return float(-(wanted * log_softmax(scale * logits, axis=1)).sum(axis=1).mean())

    best = minimize_scalar(loss, bounds=(0.05, 1), method="bounded")
    return float(best.x), float(best.fun)
