"""Optimizers and their one schedule: a short warm-up, then a cosine down to zero."""

import keras

from edgecnn.settings import TrainSettings

_WARM_UP_SHARE = 0.1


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
    else:
        # Keras decouples weight decay in every optimizer, so this is AdamW.
        optimizer = keras.optimizers.Adam(**options)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return optimizer
