"""Dynamic loss scaling, without which float16 loses small gradients and applies overflowed ones."""

from typing import Any

import keras
from keras import ops

from edgecnn.training.data_parallel import on_all_replicas


class LossScaleOptimizer(keras.optimizers.LossScaleOptimizer):
    """Skips a step on every replica if the gradients overflowed on any.

    Keras looks at one replica's gradients, before they are summed with the others'.
    """

    def check_finite(self, grads: list[Any]) -> Any:
        return on_all_replicas(super().check_finite(grads))

    @property
    def scale(self) -> float:
        return float(ops.convert_to_numpy(self.dynamic_scale))


def with_loss_scaling(optimizer: keras.Optimizer, model: keras.Model) -> keras.Optimizer:
    """Wrap the optimizer if any layer of the model computes in float16.

    Keras does so only for a model whose own policy is mixed_float16. Here only the layers have it.
    """
    return LossScaleOptimizer(optimizer) if _uses_float16(model) else optimizer


def _uses_float16(layer: keras.Layer) -> bool:
    if isinstance(layer, keras.Model):
        return any(map(_uses_float16, layer.layers))
    return bool(layer.compute_dtype == "float16")
