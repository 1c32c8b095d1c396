"""Bundle a model with its loss and accuracy for training. It may have extra, auxiliary outputs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras

from edgecnn.settings import ResolvedTraining
from edgecnn.training.objectives import Objective


class Learner(NamedTuple):
    """A model, and the two functions to compile it with."""

    model: keras.Model
    # Each takes the targets and the outputs, and returns one value for each photo.
    loss: Callable[[Any, Any], Any]
    accuracy: Callable[[Any, Any], Any]


def supervised_learner(
    model: keras.Model, objective: Objective, settings: ResolvedTraining
) -> Learner:
    """Return a learner that trains on the labels alone."""

    def loss(targets: Any, outputs: Any) -> Any:
        return objective.loss(targets, outputs, settings)

    return Learner(model, loss, objective.accuracy)
