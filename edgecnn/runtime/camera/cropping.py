"""Find objects first, and then classify each one's crop of the full-size frame."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from typing import Any, Union

import numpy as np

from edgecnn.runtime.classifier import Classifier
from edgecnn.runtime.decoding import read_picture
from edgecnn.runtime.detector import Detector
from edgecnn.runtime.opening import open_model
from edgecnn.runtime.predictor import Found, Prediction, Predictor
from edgecnn.runtime.preprocessing import BoxXYXY, Pixels


class CropClassifier:
    """Runs a detector and then a classifier, and predicts as one model does."""

    def __init__(self, detector: Detector, classifier: Classifier) -> None:
        self._detector = detector
        self._classifier = classifier
        self.card = detector.card  # of the model that sees the whole frame
        self.min_score = classifier.min_score
        # The times of both models together, for the latest frame.
        self.resize_ms = 0.0
        self.inference_ms = 0.0

    def predict(self, image: Pixels | os.PathLike[str]) -> Prediction:
        """Classify each object. The frame's label is that of the best box whose class is sure."""
        if isinstance(image, np.ndarray):
            frame = image
        else:
            bit_depth = self.card.preprocessing.bit_depth
            frame = np.asarray(read_picture(image, None, bit_depth=bit_depth))
        detection = self._detector.predict(frame)
        self.resize_ms = self._detector.resize_ms
        self.inference_ms = self._detector.inference_ms
        if not detection.objects:
            return detection
        boxes = [detected.box for detected in detection.objects]
        answers = [self._classify_crop(frame, box) for box in boxes]
        objects = tuple(
            Found(answer.label, answer.score, box, answer.unsure)
            for answer, box in zip(answers, boxes)
        )
        best = next((answer for answer in answers if not answer.unsure), answers[0])
        return replace(best, objects=objects, size=detection.size)

    def _classify_crop(self, frame: Pixels, box: BoxXYXY) -> Prediction:
        left, top, right, bottom = box
        crop = frame[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]
        answer = self._classifier.predict(crop)
        self.resize_ms += self._classifier.resize_ms
        self.inference_ms += self._classifier.inference_ms
        return answer


FramePredictor = Union[Predictor, CropClassifier]


def open_models(
    model: str | os.PathLike[str],
    detector: str | os.PathLike[str] | None,
    *,
    threads: int = 1,
    min_score: float | None = None,
    **options: Any,
) -> FramePredictor:
    """Open a model, or a classifier behind a detector. The detector then takes `min_score`."""
    if not detector:
        return open_model(model, threads=threads, min_score=min_score, **options)
    return CropClassifier(
        Detector(detector, threads=threads, min_score=min_score),
        Classifier(model, threads=threads, **options),
    )
