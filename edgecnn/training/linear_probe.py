"""The linear probe, which starts transfer learning: logistic regression on frozen features."""

import time
import warnings
from dataclasses import dataclass, replace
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
from edgecnn.tasks.classification.review import Scored
from edgecnn.threads import one_blas_thread
from edgecnn.training.augment import Views
from edgecnn.training.inference import predict
from edgecnn.training.validation import validation_metrics

# Features are held in memory, and a linear head gains little from more.
MOST_PHOTOS = 20_000
_FOLDS = 4
# The folds only look for labels that are clearly wrong, and this takes under half of the steps.
_FOLD_TOLERANCE = 3e-4


@dataclass(frozen=True)
class Regression:
    """How a linear head is fitted to (photos, features)."""

    class_count: int
    balance: bool
    inverse_penalty: float = 0.01  # scikit-learn's C, for features of unit variance

    def fit(
        self, features: Array, targets: Indices, tolerance: float = 1e-4
    ) -> tuple[Array, Array]:
        """Return the (features, classes) kernel and the bias. Every class must have a photo."""
        regression = LogisticRegression(
            C=self.inverse_penalty / max(float(features.var()), 1e-12),
            class_weight="balanced" if self.balance else None,
            max_iter=300,
            tol=tolerance,
        )
        with (
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
            one_blas_thread(),
        ):
            regression.fit(features, targets)
        kernel = regression.coef_.T
        bias = regression.intercept_
        if len(regression.classes_) == 2:  # it then gives only the difference of the two logits
            return np.hstack([-kernel, kernel]) / 2, np.hstack([-bias, bias]) / 2
        return kernel, bias

    def out_of_fold_probabilities(self, features: Array, targets: Indices) -> Array:
        """Return (photos, classes) probabilities, each from a head fitted without that photo."""
        # Stratified folds. scikit-learn's refuse data whose classes all have under four photos.
        folds = np.argsort(np.argsort(targets, kind="stable")) % _FOLDS
        features = features - features.mean(axis=0)  # which converges sooner
        logits = np.zeros((len(targets), self.class_count), np.float32)
        with working("Checking the labels", _FOLDS) as advance:
            for fold in range(_FOLDS):
                in_training = folds != fold
                if len(np.unique(targets[in_training])) == self.class_count:
                    kernel, bias = self.fit(
                        features[in_training], targets[in_training], _FOLD_TOLERANCE
                    )
                    logits[~in_training] = features[~in_training] @ kernel + bias
                advance(1)
        return np.asarray(softmax(logits, axis=1))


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
        if len(self.train) > MOST_PHOTOS:
            return self.train.balanced_sample(MOST_PHOTOS, self.settings.seed)
        return self.train

    def fit_head(self) -> tuple[Array, Array, Epoch]:
        """Return the head's (features, classes) kernel, its bias, and its metrics as epoch 0."""
        start = time.perf_counter()
        targets = self.photos.targets
        features, val_features = self._features
        kernel, bias = self._head
        scale, loss = _best_scale(features @ kernel + bias, targets, self.settings.label_smoothing)
        kernel = scale * kernel
        bias = scale * bias
        right = (features @ kernel + bias).argmax(axis=1) == targets
        metrics = {"accuracy": float(right.mean()), "loss": loss}
        metrics |= validation_metrics(val_features @ kernel + bias, self.val.targets)
        return kernel, bias, Epoch(0, "head", metrics, time.perf_counter() - start)

    def val_logits(self, views: Views | None = None) -> Array:
        """Return the head's logits for the validation photos, or for these views of them."""
        kernel, bias = self._head
        features = predict(self._backbone, self.val, views=views) if views else self._features[1]
        return np.asarray(features @ kernel + bias, np.float32)

    def out_of_fold(self) -> Scored:
        """Score each photo that the user labelled by a head that was fitted without it."""
        photos = self.photos
        rows = [
            n for n, photo in enumerate(photos.photos) if photo.sha256 not in photos.soft_labels
        ]
        labelled = replace(photos, photos=[photos.photos[row] for row in rows])
        features = self._features[0][rows]
        return labelled, self._regression.out_of_fold_probabilities(features, labelled.targets)

    @property
    def _regression(self) -> Regression:
        return Regression(len(self.train.classes), self.settings.balance)

    @cached_property
    def _backbone(self) -> keras.Model:
        model = self.graph.build()
        return keras.Model(model.input, model.get_layer(LOGITS).input)

    @cached_property
    def _features(self) -> tuple[Array, Array]:
        with working("Fitting a linear probe", len(self.photos) + len(self.val)) as advance:
            train, val = (predict(self._backbone, s, advance) for s in (self.photos, self.val))
        return train, val

    @cached_property
    def _head(self) -> tuple[Array, Array]:
        return self._regression.fit(self._features[0], self.photos.targets)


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
