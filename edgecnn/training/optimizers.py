"""Optimizers and their one schedule: a short warm-up, then a cosine down to zero."""

import math
from typing import Any

import keras
from keras import ops

from edgecnn.settings import TrainSettings

_WARM_UP_SHARE = 0.1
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


def make_optimizer(settings: TrainSettings, total_steps: int) -> keras.Optimizer:
    warm_up = max(1, round(_WARM_UP_SHARE * total_steps))
    schedule = keras.optimizers.schedules.CosineDecay(
        initial_learning_rate=settings.learning_rate / 10,
        decay_steps=max(1, total_steps - warm_up),
        warmup_target=settings.learning_rate,
        warmup_steps=warm_up,
    )
    options = {"learning_rate": schedule, "weight_decay": settings.weight_decay or None}
    if settings.optimizer == "sgd":
        optimizer = keras.optimizers.SGD(momentum=0.9, nesterov=True, **options)
    elif settings.optimizer == "muon":
        decay = options["weight_decay"]
        optimizer = _ConvolutionMuon(
            name="muon", momentum=0.9, rms_rate=None, adam_weight_decay=decay, **options
        )
    else:
        # Keras decouples weight decay in every optimizer, so this is AdamW.
        optimizer = keras.optimizers.Adam(**options)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return optimizer
