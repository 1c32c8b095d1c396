"""Classify photos and frames with a .tflite file."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.postprocessing import reason_to_abstain, top_classes
from edgecnn.runtime.predictor import Prediction, Predictor
from edgecnn.runtime.preprocessing import Pixels, Size


class Classifier(Predictor):
    """Gives the class of a whole picture. `Predictor` describes the arguments."""

    task = CLASSIFICATION

    def output_distribution(self, pixels: Pixels) -> NDArray[np.float32]:
        return self.model.run(pixels)[0]

    def _postprocess(
        self, outputs: list[NDArray[np.float32]], pixels: Pixels, size: Size
    ) -> Prediction:
        scores = outputs[0].ravel()
        if scores.min() < 0 or scores.max() > 1:  # other people's files may put out logits
            scores = np.exp(scores - scores.max())
            scores /= scores.sum()
        top = tuple((self.labels[index], float(scores[index])) for index in top_classes(outputs))
        card = replace(self.card, unsure=replace(self.card.unsure, threshold=self.min_score))
        label, score = top[0]
        unfamiliarity = [] if self.always_answers else outputs[1:]
        reason = reason_to_abstain([scores, *unfamiliarity], pixels, card)
        return Prediction(label, score, top, unsure=bool(reason), reason=reason)
