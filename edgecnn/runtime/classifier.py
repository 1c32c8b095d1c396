"""Classify photos and frames with a .tflite file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgecnn.runtime.decoding import is_unsure, top_classes
from edgecnn.runtime.foreign import describe
from edgecnn.runtime.images import ImageSource, Pixels, preprocess
from edgecnn.runtime.interpreter import ImageModel, TfliteModel


@dataclass(frozen=True)
class Prediction:
    label: str
    score: float
    # Up to five (label, score) pairs, best first.
    top: tuple[tuple[str, float], ...]
    # The label is then only the best guess.
    unsure: bool = False


class Classifier:
    """A model file, ready to predict. Use one instance in each thread.

    `labels` and `pixel_range` are for files that edgecnn did not write.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        threads: int = 1,
        labels: Sequence[str] | None = None,
        pixel_range: tuple[float, float] | None = None,
    ) -> None:
        model = TfliteModel(path, threads)
        self.card = describe(model, labels, pixel_range)
        self.labels = self.card.labels
        self.model = ImageModel(model, self.card.pixel_range)

    def predict(self, image: ImageSource) -> Prediction:
        """Classify a file, a Pillow image or an RGB uint8 array of any size."""
        return self.predict_pixels(preprocess(image, self.card.preprocessing))

    def predict_pixels(self, pixels: Pixels) -> Prediction:
        """Classify a picture that `preprocess` has already made."""
        outputs = self.model.run(pixels)
        scores = outputs[0].ravel()
        if scores.min() < 0 or scores.max() > 1:  # other people's files may put out logits
            scores = np.exp(scores - scores.max())
            scores /= scores.sum()
        top = tuple((self.labels[index], float(scores[index])) for index in top_classes(outputs))
        return Prediction(*top[0], top, is_unsure(top[0][1], pixels, self.card.unsure))
