"""Review a detector on the test photos: where it errs most, and on which sizes and classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgecnn.data.samples import Samples
from edgecnn.runtime.boxes import MIN_SCORE
from edgecnn.tasks.curves import worth_showing
from edgecnn.tasks.detection.coco import match_boxes
from edgecnn.tasks.detection.curves import detector_curves, scores_by_size
from edgecnn.tasks.review import (
    GALLERY_PHOTOS,
    BoxedPhoto,
    BoxError,
    Outcome,
    Review,
    ReviewedBox,
)

_MAX_PHOTOS = 9


def review_detector(answers: Sequence[Any], test: Samples, min_score: float = MIN_SCORE) -> Review:
    """Mark every hit, miss and false positive, and keep the worst errors and photos."""
    boxes_by_photo: list[list[ReviewedBox]] = [[] for _ in test.photos]
    best_scores = {}  # of each object that any box hits, by its photo and its row
    errors = []
    by_class = match_boxes(answers, test, min_score, iou_thresholds=1)
    for label, matches in zip(test.classes, by_class, strict=True):
        for box in np.flatnonzero(matches.counted[0]):
            index, score = int(matches.photos[box]), float(matches.scores[box])
            if matches.matched[0, box] >= 0:
                best_scores[index, int(matches.matched[0, box])] = score
            elif score >= min_score:
                edges = test.in_photo(index, answers[index][matches.rows[box]][2:])
                boxes_by_photo[index].append(("false", label, edges))
                errors.append(BoxError(test.photos[index].sha256, "false", label, edges, score))
    for index, boxes in enumerate(boxes_by_photo):
        for row, (class_index, ignored, *in_input) in enumerate(test.boxes(index).tolist()):
            if ignored:
                continue
            label, edges = test.classes[int(class_index)], test.in_photo(index, in_input)
            score = best_scores.get((index, row), 0.0)
            outcome: Outcome = "found" if score >= min_score else "missed"
            boxes.append((outcome, label, edges))
            if outcome == "missed":
                errors.append(BoxError(test.photos[index].sha256, outcome, label, edges, score))
    photos = [
        BoxedPhoto(photo.sha256, tuple(boxes))
        for photo, boxes in zip(test.photos, boxes_by_photo, strict=True)
        if boxes
    ]
    photos.sort(key=lambda photo: -photo.count("missed") - photo.count("false"))
    missed = sorted((e for e in errors if e.outcome == "missed"), key=lambda error: -error.area)
    invented = sorted((e for e in errors if e.outcome == "false"), key=lambda error: -error.score)
    return Review(
        boxed=tuple(photos[:_MAX_PHOTOS]),
        box_errors=(*missed[:GALLERY_PHOTOS], *invented[:GALLERY_PHOTOS]),
        curves=worth_showing(detector_curves(answers, test), ()),
        by_size=tuple(scores_by_size(answers, test)),
    )
