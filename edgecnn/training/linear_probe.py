"""The linear probe, which starts transfer learning: logistic regression on frozen features."""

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
    """Fits heads on a frozen backbone, which sees each photo only once."""

    graph: Graph  # as it was pretrained
    train: Samples
    val: Samples
    settings: ResolvedTraining

    @cached_property
    def photos(self) -> Samples:
        """The training photos that the head is fitted on."""
        if len(self.train) > _MOST_PHOTOS:
            return self.train.balanced_sample(_MOST_PHOTOS, self.settings.seed)
        return self.train

    @cached_property
    def _features(self) -> tuple[Array, Array]:
        model = self.graph.build()
        backbone = keras.Model(model.input, model.get_layer(LOGITS).input)
        with working("Fitting a linear probe", len(self.photos) + len(self.val)) as advance:
            return predict(backbone, self.photos, advance), predict(backbone, self.val, advance)

    def fit_head(self) -> tuple[Array, Array, Epoch]:
        """Return the head's (features, classes) kernel, its bias, and its metrics as epoch 0."""
        start = time.perf_counter()
        targets = self.photos.targets
        features, val_features = self._features
        kernel, bias = self._logistic_regression(features, targets)
        scale, loss = _best_scale(features @ kernel + bias, targets, self.settings.label_smoothing)
        kernel = scale * kernel
        bias = scale * bias
        right = (features @ kernel + bias).argmax(axis=1) == targets
        metrics = {"accuracy": float(right.mean()), "loss": loss}
        metrics |= validation_metrics(val_features @ kernel + bias, self.val.targets)
        return kernel, bias, Epoch(0, "head", metrics, time.perf_counter() - start)

    def out_of_fold_probabilities(self) -> Array:
        """Return (photos, classes) probabilities, each from a head fitted without that photo."""
        features, _ = self._features
        targets = self.photos.targets
        # Stratified folds. scikit-learn's refuse data whose classes all have under four photos.
        folds = np.argsort(np.argsort(targets, kind="stable")) % _FOLDS
        logits = np.zeros((len(targets), len(self.photos.classes)), np.float32)
        with working("Checking the labels", _FOLDS) as advance:
            for fold in range(_FOLDS):
                in_training = folds != fold
                if len(np.unique(targets[in_training])) == logits.shape[1]:
                    kernel, bias = self._logistic_regression(
                        features[in_training], targets[in_training]
                    )
                    logits[~in_training] = features[~in_training] @ kernel + bias
                advance(1)
        return np.asarray(softmax(logits, axis=1))

    def _logistic_regression(self, features: Array, targets: Indices) -> tuple[Array, Array]:
        regression = LogisticRegression(
            C=_INVERSE_PENALTY / max(float(features.var()), 1e-12),
            class_weight="balanced" if self.settings.balance else None,
            max_iter=300,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.fit(features, targets)
        kernel = regression.coef_.T
        bias = regression.intercept_
        if len(regression.classes_) == 2:  # it then gives only the difference of the two logits
            return np.hstack([-kernel, kernel]) / 2, np.hstack([-bias, bias]) / 2
        return kernel, bias


def _best_scale(logits: Array, targets: Indices, smoothing: float) -> tuple[float, float]:
    """Return the factor on the logits that minimises the label-smoothed loss, and that loss.

    Without it, fine-tuning would begin by undoing the head's confidence.
    """
    class_count = logits.shape[1]
    smoothed = (1 - smoothing) * (targets[:, np.newaxis] == range(class_count))
    smoothed += smoothing / class_count

    def loss(scale: float) -> float:
        return float(-(smoothed * log_softmax(scale * logits, axis=1)).sum(axis=1).mean())

    best = minimize_scalar(loss, bounds=(0.05, 1), method="bounded")
    return float(best.x), float(best.fun)
