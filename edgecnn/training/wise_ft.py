"""Take back part of a fine-tuning, where the validation photos show that it went too far."""

import logging
from dataclasses import replace

import keras

from edgecnn.runs.records import History
from edgecnn.training.finetune import FineTuneLayer
from edgecnn.training.loop import FitConfig

logger = logging.getLogger(__name__)

_SHARES = (0.7, 0.45)


def apply_wise_ft(model: keras.Model, lesson: FitConfig, history: History) -> History:
    """Leaves the model at its best share of the change, and the kept epoch with those figures."""
    layers = [layer for layer in model.layers if isinstance(layer, FineTuneLayer)]
    changes = [(weight, weight.numpy()) for layer in layers for weight in layer.trainable_weights]

    def keep(share: float) -> None:
        for weight, change in changes:
            weight.assign(share * change)

    assert lesson.merit
    best, kept = history.kept, 1.0
    for share in _SHARES:
        keep(share)
        if lesson.merit(metrics := lesson.validate()) <= lesson.merit(best.metrics):
            break
        best, kept = replace(best, metrics=best.metrics | metrics), share
    keep(kept)
    if kept < 1:
        logger.info(f"Keeping {kept:.0%} of epoch {best.number}'s change, which scores better.")
    epochs = tuple(best if epoch.number == best.number else epoch for epoch in history.epochs)
    return History(epochs, best.number, kept)
