"""Open a model file without knowing its task."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from edgecnn.runtime.classifier import Classifier
from edgecnn.runtime.detector import Detector
from edgecnn.runtime.predictor import Predictor, load_model

_PREDICTORS: dict[str, Callable[..., Predictor]] = {
    Classifier.task: Classifier,
    Detector.task: Detector,
}


def open_model(path: str | os.PathLike[str], *, threads: int = 1, **options: Any) -> Predictor:
    """Open a .tflite file or a run as a `Classifier` or a `Detector`, whichever it is."""
    model = load_model(path, threads)
    return _PREDICTORS[model.task](model, **options)
