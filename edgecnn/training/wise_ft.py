"""WiSE-FT (Wortsman et al. 2022): interpolate between the weights before and after fine-tuning."""

import logging
from dataclasses import replace

import keras

from edgecnn.runs.records import History
from edgecnn.training.finetune import FineTuneLayer
from edgecnn.training.loop import FitConfig

logger = logging.getLogger(__name__)

# The fine-tuned weights' share of the mix, in the order in which they are tried.
_SHARES = (0.7, 0.45)


def apply_wise_ft(model: keras.Model, config: FitConfig, history: History) -> History:
    """Move the weights back towards their start, for as long as the validation score improves.

    The history that is returned gives the kept epoch the metrics of the interpolated weights.
    """
    layers = [layer for layer in model.layers if isinstance(layer, FineTuneLayer)]
    changes = [(weight, weight.numpy()) for layer in layers for weight in layer.trainable_weights]

    def interpolate(share: float) -> None:
        for weight, change in changes:
            weight.assign(share * change)

    assert config.selection_score
    best = history.kept
    best_share = 1.0
    for share in _SHARES:
        interpolate(share)
        metrics = config.validate()
        if config.selection_score(metrics) <= config.selection_score(best.metrics):
            break
        best = replace(best, metrics=best.metrics | metrics)
        best_share = share
    interpolate(best_share)
    if best_share < 1:
        logger.info(
            f"Mixing {best_share:.0%} of epoch {best.number}'s weights with {1 - best_share:.0%} "
            "of those before fine-tuning (WiSE-FT), which scores better on the validation photos."
        )
    epochs = tuple(best if epoch.number == best.number else epoch for epoch in history.epochs)
    return History(epochs, best.number, best_share)
