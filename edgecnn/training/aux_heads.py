"""Auxiliary classifiers (Szegedy et al. 2015), which send gradients into a network's middle.

They exist only during training.
"""

from collections.abc import Sequence
from typing import Any

from keras import Model, layers, ops

from edgecnn.models.architectures.blocks import Tensor, conv, dense
from edgecnn.settings import ResolvedTraining
from edgecnn.training.learners import Learner
from edgecnn.training.objectives import cross_entropy

_LOSS_WEIGHT = 0.3
_DROPOUT = 0.7


def with_aux_heads(
    learner: Learner, layer_names: Sequence[str], class_count: int, settings: ResolvedTraining
) -> Learner:
    """Add a classifier on each named layer. Their logits follow the learner's other outputs."""
    model = learner.model
    # A depth-truncated network may lack some of the layers.
    tapped = [layer for layer in model.layers if layer.name in layer_names]
    if not tapped:
        return learner
    heads = [
        _aux_head(layer.output, f"{layer.name}.aux", class_count, settings.activation)
        for layer in tapped
    ]
    main_width = model.output.shape[-1]

    def loss(targets: Any, outputs: Any) -> Any:
        aux_losses = (
            cross_entropy(targets[:, :class_count], logits, settings)
            for logits in ops.split(outputs[:, main_width:], len(heads), axis=1)
        )
        return learner.loss(targets, outputs[:, :main_width]) + _LOSS_WEIGHT * sum(aux_losses)

    def accuracy(targets: Any, outputs: Any) -> Any:
        assert learner.accuracy
        return learner.accuracy(targets, outputs[:, :main_width])

    outputs = ops.concatenate([model.output, *heads], axis=1)
    return Learner(Model(model.input, outputs), loss, accuracy)


def _aux_head(x: Tensor, name: str, class_count: int, activation: str) -> Tensor:
    x = layers.AveragePooling2D(min(5, x.shape[1]), 3, name=f"{name}.pool")(x)
    x = conv(x, f"{name}.conv", 128, 1, activation)
    x = layers.Flatten(name=f"{name}.flatten")(x)
    x = layers.Dropout(_DROPOUT, name=f"{name}.drop")(dense(x, f"{name}.dense", 1024, activation))
    return layers.Dense(class_count, name=f"{name}.logits")(x)
