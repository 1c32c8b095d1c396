"""Everything that runs on a board. It imports nothing else of edgecnn.

    from edgecnn.runtime import Classifier
    prediction = Classifier("model-int8.tflite").predict("photo.jpg")

It needs only NumPy, Pillow and a TFLite interpreter, on Python 3.8 or newer.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgecnn.runtime.camera.watch import watch
    from edgecnn.runtime.classifier import Classifier
    from edgecnn.runtime.detector import Detector
    from edgecnn.runtime.predictor import Found, Prediction

__all__ = ["Classifier", "Detector", "Found", "Prediction", "watch"]

_MODULES = {"Classifier": "classifier", "Detector": "detector", "watch": "camera.watch"}


def __getattr__(name: str) -> Any:
    # Lazy, so that a board without NumPy can still load the code that says so.
    if name in __all__:
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'predictor')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
