"""All that runs on a board. Needs NumPy, Pillow and a TFLite interpreter, on Python 3.8 and up.

from edgecnn.runtime import Classifier
prediction = Classifier("model-int8.tflite").predict("photo.jpg")
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgecnn.runtime.classifier import Classifier, Prediction

__all__ = ["Classifier", "Prediction"]


def __getattr__(name: str) -> Any:
    # Lazy, so that a board without NumPy can still load the code that says so.
    if name in __all__:
        from edgecnn.runtime import classifier

        return getattr(classifier, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
