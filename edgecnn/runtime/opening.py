"""Open a model file without knowing its task."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from edgecnn.runtime.classifier import Classifier
from edgecnn.runtime.detector import Detector
from edgecnn.runtime.interpreter import TfliteModel
from edgecnn.runtime.predictor import Predictor

_PREDICTORS: dict[str, Callable[..., Predictor]] = {own.task: own for own in (Classifier, Detector)}


def open_model(path: str | os.PathLike[str], *, threads: int = 1, **options: Any) -> Predictor:
    """A `Classifier` or a `Detector`, whichever the file is."""
    model = TfliteModel(path, threads)
    return _PREDICTORS[model.task](model, **options)
