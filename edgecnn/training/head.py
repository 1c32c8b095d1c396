"""The first phase of transfer learning: a linear head on the frozen backbone's features."""

import time
import warnings

import keras
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from edgecnn.data.samples import Indices, Samples
from edgecnn.models.build import LOGITS
from edgecnn.models.graph import Array
from edgecnn.progress import working
from edgecnn.runs.records import Epoch
from edgecnn.settings import TrainSettings
from edgecnn.training.inference import predict
from edgecnn.training.validation import validation_metrics

# Features are held in memory, and a linear head gains little from more.
_MOST_PHOTOS = 20_000
# scikit-learn's C, for features of unit variance.
_INVERSE_PENALTY = 0.01


def fit_head(model: keras.Model, train: Samples, val: Samples, settings: TrainSettings) -> Epoch:
    """The backbone sees each photo once; the head is then a convex problem, solved in seconds."""
    start = time.perf_counter()
    head = model.get_layer(LOGITS)
    backbone = keras.Model(model.input, head.input)
    if len(train) > _MOST_PHOTOS:
        train = train.balanced_sample(_MOST_PHOTOS, settings.seed)
    with working("Training the head", len(train) + len(val)) as advance:
        features, val_features = (predict(backbone, side, advance) for side in (train, val))
        regression = LogisticRegression(
            C=_INVERSE_PENALTY / max(float(features.var()), 1e-12),
            class_weight="balanced" if settings.balance else None,
            max_iter=300,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.fit(features, train.targets)
    kernel, bias = regression.coef_.T, regression.intercept_
    if len(train.classes) == 2:  # scikit-learn then gives only the difference of the two logits
        kernel, bias = np.hstack([-kernel, kernel]) / 2, np.hstack([-bias, bias]) / 2
    scale, loss = _best_scale(features @ kernel + bias, train.targets, settings.label_smoothing)
    kernel, bias = scale * kernel, scale * bias
    head.start_kernel.assign(kernel)
    head.start_bias.assign(bias)
    right = (features @ kernel + bias).argmax(axis=1) == train.targets
    metrics = {"accuracy": float(right.mean()), "loss": loss}
    metrics |= validation_metrics(val_features @ kernel + bias, val.targets)
    return Epoch(0, "head", metrics, time.perf_counter() - start)


def _best_scale(logits: Array, targets: Indices, smoothing: float) -> tuple[float, float]:
    """Match the head's confidence to the smoothed loss, or fine-tuning begins by undoing it."""
    class_count = logits.shape[1]
    wanted = (1 - smoothing) * (targets[:, np.newaxis] == range(class_count))
    wanted += smoothing / class_count

    def loss(scale: float) -> float:
        return float(-(wanted * log_softmax(scale * logits, axis=1)).sum(axis=1).mean())

    best = minimize_scalar(loss, bounds=(0.05, 1), method="bounded")
    return float(best.x), float(best.fun)
