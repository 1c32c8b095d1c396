"""Optimizers and their schedules. The default is a short warm-up, then a cosine down to zero."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from edgecnn.runs.records import Epoch
from edgecnn.settings import ResolvedTraining
from edgecnn.training.loss_scaling import with_loss_scaling

_WARM_UP_SHARE = 0.1
_EPOCHS_BEFORE_STEP, _PATIENCE, _MOST_PLATEAUS = 7, 3, 2
# Of Muon's steps, as of Adam's, so that the two take the same learning rate.
_STEP_RMS = 0.2


class _ConvolutionMuon(keras.optimizers.Muon):
    """Keras orthogonalises only dense kernels. A convolution's is a matrix too, once flattened."""

    def _should_use_adamw(self, variable: Any) -> bool:
        is_full_convolution = len(variable.shape) == 4 and variable.shape[-1] > 1
        return not is_full_convolution

    def zeropower_via_newtonschulz5(self, x: Any, steps: int) -> Any:
        matrix = ops.reshape(x, (-1, x.shape[-1]))
        orthogonal = super().zeropower_via_newtonschulz5(matrix, steps)
        return ops.reshape(orthogonal, x.shape) * _STEP_RMS * math.sqrt(max(matrix.shape))


def make_optimizer(
    model: keras.Model, settings: ResolvedTraining, total_steps: int
) -> keras.Optimizer:
    """Return the optimizer to compile `model` with. It scales the loss if the model needs that."""
    warm_up = max(1, round(_WARM_UP_SHARE * total_steps))
    schedule = keras.optimizers.schedules.CosineDecay(
        initial_learning_rate=settings.learning_rate / 10,
        decay_steps=max(1, total_steps - warm_up),
        warmup_target=settings.learning_rate,
        warmup_steps=warm_up,
    )
    rate = schedule if settings.schedule == "cosine" else settings.learning_rate
    options = {"learning_rate": rate, "weight_decay": settings.weight_decay or None}
    if settings.optimizer == "sgd":
        optimizer = keras.optimizers.SGD(momentum=settings.momentum, nesterov=True, **options)
    elif settings.optimizer == "muon":
        decay = options["weight_decay"]
        optimizer = _ConvolutionMuon(
            name="muon",
            momentum=settings.momentum,
            rms_rate=None,
            adam_weight_decay=decay,
            **options,
        )
    else:
        # Keras decouples weight decay in every optimizer, so this is AdamW.
        optimizer = keras.optimizers.Adam(beta_1=settings.momentum, **options)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return with_loss_scaling(optimizer, model)


def epoch_schedule(settings: ResolvedTraining) -> Callable[[Sequence[Epoch]], float] | None:
    """For a schedule that goes by epochs. It follows from the history, so a run can resume."""

    def rate(history: Sequence[Epoch]) -> float:
        trained, drops = [epoch.metrics for epoch in history if epoch.number], 0
        if settings.schedule == "step":
            drops = len(trained) >= _EPOCHS_BEFORE_STEP
        elif settings.schedule == "plateau":
            drops = _plateaus([metrics.get("val_loss", metrics["loss"]) for metrics in trained])
        return settings.learning_rate * 0.1**drops

    return None if settings.schedule == "cosine" else rate


def _plateaus(losses: Sequence[float]) -> int:
    lowest, waited, count = math.inf, 0, 0
    for loss in losses:
        lowest, waited = (loss, 0) if loss < lowest else (lowest, waited + 1)
        if waited == _PATIENCE:
            count, waited = count + 1, 0
    return min(count, _MOST_PLATEAUS)
