"""Find objects first, and then classify each one's crop of the full-size frame."""

from __future__ import annotations

import math
import os
from dataclasses import replace

import numpy as np

from edgecnn.runtime.classifier import Classifier
from edgecnn.runtime.detector import Detector
from edgecnn.runtime.images import Pixels
from edgecnn.runtime.pictures import read_picture
from edgecnn.runtime.predictor import Found, Prediction


class CropClassifier:
    def __init__(self, detector: Detector, classifier: Classifier) -> None:
        self._detector, self._classifier = detector, classifier
        self.card = detector.card  # of the model that sees the whole frame
        self.resize_ms = self.inference_ms = 0.0  # of both models, for the latest frame

    def predict(self, image: Pixels | os.PathLike[str]) -> Prediction:
        """The frame's own answer is that for the detector's best box whose class is sure."""
        if isinstance(image, np.ndarray):
            frame = image
        else:
            bit_depth = self.card.preprocessing.bit_depth
            frame = np.asarray(read_picture(image, None, bit_depth=bit_depth))
        found = self._detector.predict(frame)
        self.resize_ms, self.inference_ms = self._detector.resize_ms, self._detector.inference_ms
        if not found.objects:
            return found
        answers = [self._classified(frame, own) for own in found.objects]
        objects = tuple(
            Found(answer.label, answer.score, own.box, answer.unsure)
            for answer, own in zip(answers, found.objects)
        )
        best = next((answer for answer in answers if not answer.unsure), answers[0])
        return replace(best, objects=objects, size=found.size)

    def _classified(self, frame: Pixels, found: Found) -> Prediction:
        left, top, right, bottom = found.box
        crop = frame[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]
        answer = self._classifier.predict(np.ascontiguousarray(crop))
        self.resize_ms += self._classifier.resize_ms
        self.inference_ms += self._classifier.inference_ms
        return answer
