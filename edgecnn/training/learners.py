"""Bundle a model with its loss and accuracy for training. It may have extra, auxiliary outputs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras


class Learner(NamedTuple):
    """A model, and the two functions to compile it with."""

    model: keras.Model
    # Each takes the targets and the outputs, and returns one value for each photo.
    loss: Callable[[Any, Any], Any]
    accuracy: Callable[[Any, Any], Any] | None
