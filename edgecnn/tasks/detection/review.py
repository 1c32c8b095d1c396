"""Choose a detector's photos for review: the test photos on which it errs most."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgecnn.data.samples import Samples
from edgecnn.tasks.detection.coco import match_boxes
from edgecnn.tasks.review import BoxedPhoto, Outcome, Review, ReviewedBox

_MAX_PHOTOS = 9


def review_detector(answers: Sequence[Any], test: Samples) -> Review:
    """Mark every hit, miss and false positive, and keep the photos with the most errors."""
    boxes_by_photo: list[list[ReviewedBox]] = [[] for _ in test.photos]
    detected = set()
    for label, matches in zip(test.classes, match_boxes(answers, test), strict=True):
        detected |= matches.detected
        for box in np.flatnonzero(matches.is_confident & (matches.matched[0] < 0)):
            index = int(matches.photos[box])
            edges = answers[index][matches.rows[box]][2:]
            boxes_by_photo[index].append(("false", label, test.in_photo(index, edges)))
    for index, boxes in enumerate(boxes_by_photo):
        for row, (class_index, ignored, *edges) in enumerate(test.boxes(index).tolist()):
            outcome: Outcome = "found" if (index, row) in detected else "missed"
            if not ignored:
                boxes.append((outcome, test.classes[int(class_index)], test.in_photo(index, edges)))
    photos = [
        BoxedPhoto(photo.sha256, tuple(boxes))
        for photo, boxes in zip(test.photos, boxes_by_photo, strict=True)
        if boxes
    ]
    photos.sort(key=lambda photo: -photo.count("missed") - photo.count("false"))
    return Review(boxed=tuple(photos[:_MAX_PHOTOS]))
