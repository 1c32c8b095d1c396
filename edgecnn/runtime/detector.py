"""Find objects in photos and frames with a .tflite file."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from edgecnn.runtime.boxes import decode_boxes
from edgecnn.runtime.card import DETECTION
from edgecnn.runtime.images import Pixels, Size, photo_box_in_input
from edgecnn.runtime.postprocessing import top_classes
from edgecnn.runtime.predictor import Found, Prediction, Predictor

_PATCHES = 8  # along each side


class Detector(Predictor):
    """Its `label` is the class of the best box, and it is unsure when it finds nothing."""

    task = DETECTION

    def output_distribution(self, pixels: Pixels) -> NDArray[np.float32]:
        """Half says which classes it sees, and half which patches of the picture they cover."""
        rows = decode_boxes(self.model.run(pixels), self.card, 0)
        weights, side = rows[:, 1] ** 2, max(pixels.shape)  # faint boxes come and go with rounding
        by_class = np.bincount(rows[:, 0].astype(int), weights, len(self.labels))
        reached = (rows[:, 2:, np.newaxis] / side * _PATCHES - np.arange(_PATCHES)).clip(0, 1)
        across, down = (reached[:, 2:] - reached[:, :2]).transpose(1, 0, 2)
        area = np.maximum(across.sum(axis=1) * down.sum(axis=1), 1e-6)
        by_patch = (down.T * (weights / area)) @ across
        whole = np.concatenate([by_class, by_patch.ravel()]) / (2 * (weights.sum() + 1))
        return np.asarray(whole, np.float32)

    def _answer(self, outputs: list[NDArray[np.float32]], pixels: Pixels, size: Size) -> Prediction:
        rows, rule = decode_boxes(outputs, self.card, self.min_score), self.card.preprocessing
        left, top, right, bottom = photo_box_in_input(size, rule)
        shares = (rows[:, 2:].reshape(-1, 2, 2) - (left, top)) / (right - left, bottom - top)
        seen = np.reshape(rule.roi or (0, 0, 1, 1), (2, 2))
        boxes = (shares.clip(seen[0], seen[1]) * size).reshape(-1, 4).round(1).tolist()
        objects = tuple(
            Found(self.labels[int(kind)], score, tuple(box))
            for (kind, score), box in zip(rows[:, :2].tolist(), boxes)
            if box[0] < box[2] and box[1] < box[3]
        )
        best = outputs[1].max(axis=0)
        classes = tuple((self.labels[index], float(best[index])) for index in top_classes([best]))
        # The highest score may be that of a box in the padding, which is no object.
        label, score = (objects[0].label, objects[0].score) if objects else classes[0]
        return Prediction(label, score, classes, not objects, objects, size)
