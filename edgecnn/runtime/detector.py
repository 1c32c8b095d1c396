"""Find objects in photos and frames with a .tflite file."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from edgecnn.runtime.boxes import decode_boxes
from edgecnn.runtime.card import DETECTION
from edgecnn.runtime.postprocessing import top_classes
from edgecnn.runtime.predictor import Found, Prediction, Predictor
from edgecnn.runtime.preprocessing import Pixels, Size, photo_box_in_input

_PATCHES = 8  # across, and down


class Detector(Predictor):
    """Finds the objects in a picture. `Predictor` describes the arguments.

    A prediction's `label` is the class of the best box, and it is unsure when nothing is found.
    """

    task = DETECTION

    def output_distribution(self, pixels: Pixels) -> NDArray[np.float32]:
        """Give half of the weight to the classes of the boxes, and half to the patches they cover.

        Two sets of boxes can then be compared without matching them up.
        """
        detections = decode_boxes(self.model.run(pixels), self.card, 0)
        weights = detections[:, 1] ** 2  # faint boxes come and go with rounding
        by_class = np.bincount(detections[:, 0].astype(int), weights, len(self.labels))
        edges_in_patches = detections[:, 2:, np.newaxis] / max(pixels.shape) * _PATCHES
        # (boxes, 4, patches): how much of each column or row of patches lies before each edge.
        before_edge = (edges_in_patches - np.arange(_PATCHES)).clip(0, 1)
        across, down = (before_edge[:, 2:] - before_edge[:, :2]).transpose(1, 0, 2)
        area = np.maximum(across.sum(axis=1) * down.sum(axis=1), 1e-6)
        by_patch = (down.T * (weights / area)) @ across
        distribution = np.concatenate([by_class, by_patch.ravel()]) / (2 * (weights.sum() + 1))
        return np.asarray(distribution, np.float32)

    def _postprocess(
        self, outputs: list[NDArray[np.float32]], pixels: Pixels, size: Size
    ) -> Prediction:
        detections = decode_boxes(outputs, self.card, self.min_score)
        boxes = self._to_photo_pixels(detections[:, 2:], size).tolist()
        objects = tuple(
            Found(self.labels[int(class_index)], score, tuple(box))
            for (class_index, score), box in zip(detections[:, :2].tolist(), boxes)
            if box[0] < box[2] and box[1] < box[3]
        )
        _, cell_scores = outputs
        class_scores = cell_scores.max(axis=0)
        top = tuple(
            (self.labels[index], float(class_scores[index]))
            for index in top_classes([class_scores])
        )
        # The highest score may be that of a box in the padding, which is no object.
        label, score = (objects[0].label, objects[0].score) if objects else top[0]
        return Prediction(label, score, top, unsure=not objects, objects=objects, size=size)

    def _to_photo_pixels(self, boxes: NDArray[np.float32], size: Size) -> NDArray[np.float64]:
        """Map (N, 4) boxes from the model's input to the photo, and clip them to its ROI."""
        preprocessing = self.card.preprocessing
        left, top, right, bottom = photo_box_in_input(size, preprocessing)
        fractions = (boxes.reshape(-1, 2, 2) - (left, top)) / (right - left, bottom - top)
        roi_start, roi_end = np.reshape(preprocessing.roi or (0, 0, 1, 1), (2, 2))
        return np.asarray((fractions.clip(roi_start, roi_end) * size).reshape(-1, 4).round(1))
