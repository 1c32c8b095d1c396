"""Figures for choosing between checkpoints of a classifier."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from edgecnn.data.samples import Indices
from edgecnn.training.batches import photo_weights
from edgecnn.training.loop import Metrics


def validation_metrics(logits: NDArray[np.float32], targets: Indices) -> Metrics:
    """The loss and the balanced accuracy weigh every class the same."""
    weights = photo_weights(targets, balance=True)
    losses = -log_softmax(logits, axis=1)[np.arange(len(targets)), targets]
    right = logits.argmax(axis=1) == targets
    return {
        "val_loss": float(np.average(losses, weights=weights)),
        "val_accuracy": float(right.mean()),
        "val_balanced_accuracy": float(np.average(right, weights=weights)),
    }


def merit(metrics: Metrics) -> tuple[float, float]:
    """Mean recall, so that a rare class counts. The loss breaks ties."""
    return round(metrics["val_balanced_accuracy"], 6), -metrics["val_loss"]
