"""The photos that a person should look at after training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from edgecnn.data.samples import Samples
from edgecnn.data.thumbnails import COLOURS, Outline
from edgecnn.runtime.images import Edges
from edgecnn.tasks.caution import Probabilities, fit_temperature, tempered
from edgecnn.tasks.coco import match_boxes
from edgecnn.tasks.mistakes import Mistake, mistakes, suspect_labels

GALLERY_PHOTOS, _BOXED_PHOTOS = 24, 9

_COLOURS = {"found": COLOURS[2], "missed": COLOURS[1], "false": COLOURS[3]}

Scored: TypeAlias = tuple[Samples, Probabilities]
Outcome: TypeAlias = Literal["found", "missed", "false"]


@dataclass(frozen=True)
class BoxedPhoto:
    sha256: str
    boxes: tuple[tuple[Outcome, str, Edges], ...]  # with a class, and as fractions of the photo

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

    def relabelled(self, labels: Mapping[str, str]) -> "Review":
        """Keep the photos that are still mistakes by these labels, which are given by hash."""

        def still_wrong(gallery: Sequence[Mistake]) -> tuple[Mistake, ...]:
            present = (replace(m, label=labels[m.sha256]) for m in gallery if m.sha256 in labels)
            return tuple(mistake for mistake in present if mistake.label != mistake.answer)

        return Review(still_wrong(self.mistakes), still_wrong(self.suspects))


def review_classifier(training: Scored, val: Scored, test: Scored) -> Review:
    """Validation photos calibrate the model's scores, and the training photos their own."""
    temperatures = [fit_temperature(scores, side.targets) for side, scores in (training, val)]
    sides = [
        (tempered(scores, temperature), side)
        for (side, scores), temperature in zip(
            (training, val, test), (*temperatures, temperatures[1]), strict=True
        )
    ]
    suspects = [suspect for side in sides for suspect in suspect_labels(*side)]
    return Review(
        mistakes=tuple(mistakes(*sides[-1])),
        suspects=tuple(sorted(suspects, key=lambda suspect: -suspect.score)),
    )


def review_detector(answers: Sequence[Any], test: Samples) -> Review:
    boxes: list[list[tuple[Outcome, str, Edges]]] = [[] for _ in test.photos]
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
