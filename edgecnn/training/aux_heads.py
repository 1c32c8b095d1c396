"""GoogLeNet's auxiliary classifiers. They send gradients into the middle, and are then dropped."""

from collections.abc import Sequence
from typing import Any

from keras import Model, layers, ops

from edgecnn.models.architectures.blocks import Tensor, conv, dense
from edgecnn.settings import ResolvedTraining
from edgecnn.training.learners import Learner, class_loss

_WEIGHT, _DROPOUT = 0.3, 0.7


def with_aux_heads(
    learner: Learner, taps: Sequence[str], classes: int, settings: ResolvedTraining
) -> Learner:
    """Their logits follow the learner's own outputs."""
    model = learner.model
    tapped = [layer for layer in model.layers if layer.name in taps]  # it may have been cut short
    if not tapped:
        return learner
    heads = [_head(x.output, f"{x.name}.side", classes, settings.activation) for x in tapped]
    own = model.output.shape[-1]

    def loss(wanted: Any, given: Any) -> Any:
        sides = ops.split(given[:, own:], len(heads), axis=1)
        on_sides = sum(class_loss(wanted[:, :classes], logits, settings) for logits in sides)
        return learner.loss(wanted, given[:, :own]) + _WEIGHT * on_sides

    return Learner(
        Model(model.input, ops.concatenate([model.output, *heads], axis=1)),
        loss,
        lambda wanted, given: learner.accuracy(wanted, given[:, :own]),
    )


def _head(x: Tensor, name: str, classes: int, activation: str) -> Tensor:
    x = layers.AveragePooling2D(min(5, x.shape[1]), 3, name=f"{name}.pool")(x)
    x = layers.Flatten(name=f"{name}.flatten")(conv(x, f"{name}.conv", 128, 1, activation))
    x = layers.Dropout(_DROPOUT, name=f"{name}.drop")(dense(x, f"{name}.dense", 1024, activation))
    return layers.Dense(classes, name=f"{name}.logits")(x)
