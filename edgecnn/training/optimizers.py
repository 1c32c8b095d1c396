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
_EPOCHS_BEFORE_STEP = 7
_PATIENCE = 3
_MOST_PLATEAUS = 2
# Muon's steps are scaled to the size of Adam's, so that the two take the same learning rate.
_STEP_RMS = 0.2


class _ConvolutionMuon(keras.optimizers.Muon):
    """Muon (Jordan et al. 2024) on flattened convolution kernels. Keras's takes only dense ones."""

    def _should_use_adamw(self, variable: Any) -> bool:
        is_full_convolution = len(variable.shape) == 4 and variable.shape[-1] > 1
        return not is_full_convolution

    def zeropower_via_newtonschulz5(self, x: Any, steps: int) -> Any:
        matrix = ops.reshape(x, (-1, x.shape[-1]))
        orthogonal = super().zeropower_via_newtonschulz5(matrix, steps)
        return ops.reshape(orthogonal, x.shape) * _STEP_RMS * math.sqrt(max(matrix.shape))


class _FusedAdam(keras.optimizers.Adam):
    """Adam through TensorFlow's fused kernel. Keras's makes a dozen passes over every weight."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        import tensorflow as tf

        index = self._get_variable_index(variable)
        step = ops.cast(self.iterations + 1, variable.dtype)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=ops.cast(learning_rate, variable.dtype),
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=ops.cast(gradient, variable.dtype),
        )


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
        adam = _FusedAdam if keras.backend.backend() == "tensorflow" else keras.optimizers.Adam
        optimizer = adam(name="adam", beta_1=settings.momentum, **options)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return with_loss_scaling(optimizer, model)


def epoch_schedule(settings: ResolvedTraining) -> Callable[[Sequence[Epoch]], float] | None:
    """Return a function from the epochs so far to the next one's learning rate.

    It has no state, so a run can resume. The cosine schedule goes by steps instead, and has None.
    """

    def rate(history: Sequence[Epoch]) -> float:
        trained = [epoch.metrics for epoch in history if epoch.number]
        drops = 0
        if settings.schedule == "step":
            drops = len(trained) >= _EPOCHS_BEFORE_STEP
        elif settings.schedule == "plateau":
            drops = _count_plateaus(
                [metrics.get("val_loss", metrics["loss"]) for metrics in trained]
            )
        return settings.learning_rate * 0.1**drops

    return None if settings.schedule == "cosine" else rate


def _count_plateaus(losses: Sequence[float]) -> int:
    lowest = math.inf
    waited = 0
    count = 0
    for loss in losses:
        waited = 0 if loss < lowest else waited + 1
        lowest = min(lowest, loss)
        if waited == _PATIENCE:
            count += 1
            waited = 0
    return min(count, _MOST_PLATEAUS)
