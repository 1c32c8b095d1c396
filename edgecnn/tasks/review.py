"""The photos that a person should look at after training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from edgecnn.data.samples import Samples
from edgecnn.data.thumbnails import COLOURS, Outline
from edgecnn.runtime.images import BoxXYXY
from edgecnn.tasks.classification.confidence import (
    Probabilities,
    apply_temperature,
    fit_temperature,
)
from edgecnn.tasks.classification.label_issues import outlying_mistakes, unchecked_classes
from edgecnn.tasks.classification.mistakes import Mistake, as_mistakes, find_mistakes
from edgecnn.tasks.detection.coco import match_boxes

GALLERY_PHOTOS, _BOXED_PHOTOS = 24, 9

_COLOURS = {"found": COLOURS[2], "missed": COLOURS[1], "false": COLOURS[3]}

Scored: TypeAlias = tuple[Samples, Probabilities]
Outcome: TypeAlias = Literal["found", "missed", "false"]


@dataclass(frozen=True)
class BoxedPhoto:
    sha256: str
    boxes: tuple[tuple[Outcome, str, BoxXYXY], ...]  # with a class, and as fractions of the photo

    @property
    def outlines(self) -> list[Outline]:
        """Only the errors are named, and they are on top."""
        return [
            Outline(edges, _COLOURS[outcome], "" if outcome == "found" else label)
            for outcome, label, edges in sorted(self.boxes, key=lambda box: box[0] == "found")
        ]

    def count(self, outcome: Outcome) -> int:
        return sum(box[0] == outcome for box in self.boxes)


@dataclass(frozen=True)
class Review:
    """review.json. The most confident mistakes come first."""

    mistakes: tuple[Mistake, ...] = ()  # of the float model, on test photos
    suspects: tuple[Mistake, ...] = ()  # probably mislabelled, on any side
    boxed: tuple[BoxedPhoto, ...] = ()  # the test photos on which a detector errs most
    # The model knows these too poorly to doubt their labels. None for a detector, and up to 0.4.0.
    unchecked_classes: tuple[str, ...] | None = None

    def limited_to_known_classes(self, recalls: Mapping[str, float | None]) -> "Review":
        """Drop the suspects of the classes whose recall on held-out photos is weak."""
        unchecked = unchecked_classes(recalls)
        suspects = tuple(suspect for suspect in self.suspects if suspect.label not in unchecked)
        return replace(self, suspects=suspects, unchecked_classes=unchecked)

    def relabelled(self, labels: Mapping[str, str]) -> "Review":
        """Keep the photos that are still mistakes by these labels, which are given by hash."""

        def still_wrong(gallery: Sequence[Mistake]) -> tuple[Mistake, ...]:
            present = (replace(m, label=labels[m.sha256]) for m in gallery if m.sha256 in labels)
            return tuple(mistake for mistake in present if mistake.label != mistake.answer)

        return Review(still_wrong(self.mistakes), still_wrong(self.suspects))


def review_classifier(training: Scored, val: Scored, test: Scored) -> Review:
    """Validation photos calibrate the model's scores, and the training photos their own."""
    training_photos, training_scores = training
    training_scores = apply_temperature(
        training_scores, fit_temperature(training_scores, training_photos.targets)
    )
    held_out = replace(val[0], photos=[*val[0].photos, *test[0].photos])
    scores = apply_temperature(
        np.concatenate([val[1], test[1]]), fit_temperature(val[1], val[0].targets)
    )
    suspects = _suspects(training_scores, training_photos) + _suspects(scores, held_out)
    review = Review(
        mistakes=tuple(find_mistakes(scores[len(val[0]) :], test[0])),
        suspects=tuple(sorted(suspects, key=lambda suspect: -suspect.score)),
    )
    return review.limited_to_known_classes(_recalls(scores, held_out))


def _suspects(probabilities: Probabilities, samples: Samples) -> list[Mistake]:
    rows = outlying_mistakes(probabilities, samples.targets)
    return as_mistakes(rows.tolist(), probabilities, samples)


def _recalls(probabilities: Probabilities, samples: Samples) -> dict[str, float | None]:
    is_right = probabilities.argmax(axis=1) == samples.targets
    photos = np.bincount(samples.targets, minlength=len(samples.classes)).tolist()
    right = np.bincount(samples.targets, is_right, len(samples.classes)).tolist()
    return {
        label: hits / count if count else None
        for label, hits, count in zip(samples.classes, right, photos, strict=True)
    }


def review_detector(answers: Sequence[Any], test: Samples) -> Review:
    boxes: list[list[tuple[Outcome, str, BoxXYXY]]] = [[] for _ in test.photos]
    found = set()
    for label, own in zip(test.classes, match_boxes(answers, test), strict=True):
        found |= own.found
        for box in np.flatnonzero(own.sure & (own.matched[0] < 0)):
            photo = int(own.photos[box])
            edges = test.in_photo(photo, answers[photo][own.rows[box]][2:])
            boxes[photo].append(("false", label, edges))
    for photo, own_boxes in enumerate(boxes):
        for place, (kind, ignored, *edges_) in enumerate(test.boxes(photo).tolist()):
            outcome: Outcome = "found" if (photo, place) in found else "missed"
            if not ignored:
                own_boxes.append((outcome, test.classes[int(kind)], test.in_photo(photo, edges_)))
    photos = [
        BoxedPhoto(p.sha256, tuple(own)) for p, own in zip(test.photos, boxes, strict=True) if own
    ]
    photos.sort(key=lambda photo: photo.count("found") - len(photo.boxes))
    return Review(boxed=tuple(photos[:_BOXED_PHOTOS]))
