"""A classifier's validation metrics, and the score that chooses between its epochs."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from edgecnn.data.samples import Indices
from edgecnn.runs.records import Metrics
from edgecnn.tasks.classification.confidence import apply_temperature, fit_temperature


def sample_weights(targets: Indices, *, balance: bool) -> NDArray[np.float32]:
    """Return a weight for each photo, with a mean of 1. `balance` weighs all classes the same."""
    weights = 1 / np.bincount(targets)[targets] if balance else np.ones(len(targets))
    return np.asarray(weights / weights.mean(), np.float32)


def validation_metrics(logits: NDArray[np.float32], targets: Indices) -> Metrics:
    """Compute the loss, accuracy and Brier score of (photos, classes) logits.

    All but the plain accuracy weigh every class the same.
    """
    weights = sample_weights(targets, balance=True)
    losses = -log_softmax(logits, axis=1)[np.arange(len(targets)), targets]
    right = logits.argmax(axis=1) == targets
    return {
        "val_loss": float(np.average(losses, weights=weights)),
        "val_accuracy": float(right.mean()),
        "val_balanced_accuracy": float(np.average(right, weights=weights)),
        "val_brier": float(np.average(brier_errors(logits, targets), weights=weights)),
    }


def brier_errors(logits: NDArray[np.float32], targets: Indices) -> NDArray[np.float32]:
    """Return each photo's squared error in its probabilities. Their mean is the Brier score."""
    # Temperature-scaled first, as an export is, so that mere confidence counts for nothing.
    scores = softmax(logits, axis=1)
    errors = apply_temperature(scores, fit_temperature(scores, targets))
    errors[np.arange(len(targets)), targets] -= 1
    return np.asarray((errors**2).sum(axis=1))


def is_clearly_greater(
    errors: NDArray[np.float32],
    others: NDArray[np.float32],
    targets: Indices,
    standard_errors: float = 1,
) -> bool:
    """Say whether one error for each photo exceeds another by more than chance would explain.

    The test is paired, and weighs every class the same.
    """
    differences = (errors - others) * sample_weights(targets, balance=True)
    return bool(differences.mean() > standard_errors * differences.std() / len(targets) ** 0.5)


def selection_score(metrics: Metrics) -> tuple[float]:
    """Rank an epoch by its Brier score, which on a few hundred photos is steadier than accuracy."""
    # A checkpoint of 0.1 has epochs without one. They lose to any that comes after them.
    return (-metrics.get("val_brier", 2 + metrics["val_loss"]),)
