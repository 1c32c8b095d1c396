"""The stored list of photos that a person should look at after training.

Each task chooses them in its `review` module.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from edgecnn.data.thumbnails import COLOURS, Outline
from edgecnn.runtime.preprocessing import BoxXYXY
from edgecnn.tasks.classification.label_issues import unchecked_classes
from edgecnn.tasks.classification.mistakes import Mistake
from edgecnn.tasks.curves import PrecisionRecallCurve
from edgecnn.tasks.detection.curves import SizeScore

GALLERY_PHOTOS = 24

# A true positive, a false negative and a false positive.
Outcome: TypeAlias = Literal["found", "missed", "false"]
ReviewedBox: TypeAlias = tuple[Outcome, str, BoxXYXY]  # with its class, in fractions of the photo

_COLOURS = {"found": COLOURS[2], "missed": COLOURS[1], "false": COLOURS[3]}


@dataclass(frozen=True)
class BoxedPhoto:
    """A photo with a detector's hits and errors."""

    sha256: str
    boxes: tuple[ReviewedBox, ...]

    @property
    def outlines(self) -> list[Outline]:
        """The boxes to draw. Only the errors are named, and they are on top."""
        return [
            Outline(edges, _COLOURS[outcome], "" if outcome == "found" else label)
            for outcome, label, edges in sorted(self.boxes, key=lambda box: box[0] == "found")
        ]

    def count(self, outcome: Outcome) -> int:
        return sum(box[0] == outcome for box in self.boxes)


@dataclass(frozen=True)
class BoxError:
    """An object that a detector missed, or a box that it invented."""

    sha256: str
    outcome: Outcome
    label: str
    edges: BoxXYXY  # in fractions of the photo
    score: float  # of the box, or of the best one that the missed object had

    @property
    def area(self) -> float:
        left, top, right, bottom = self.edges
        return (right - left) * (bottom - top)

    @property
    def outline(self) -> Outline:
        return Outline(self.edges, _COLOURS[self.outcome])

    @property
    def picture_name(self) -> str:
        return hashlib.sha256(repr((self.sha256, self.outcome, self.edges)).encode()).hexdigest()


@dataclass(frozen=True)
class Review:
    """The contents of review.json. The most confident mistakes come first."""

    mistakes: tuple[Mistake, ...] = ()  # of the float model, on test photos
    suspects: tuple[Mistake, ...] = ()  # probably mislabelled, in any split
    boxed: tuple[BoxedPhoto, ...] = ()  # the test photos on which a detector errs most
    # The model knows these too poorly to doubt their labels. None for a detector, and up to 0.4.0.
    unchecked_classes: tuple[str, ...] | None = None
    checked_by: str | None = None  # the model that found the suspects, if not the run's own
    examples: tuple[Mistake, ...] = ()  # a few test photos from each cell of the confusion matrix
    # The exported file's class activation maps for the galleries, each a grey PNG in base64.
    maps: dict[str, str] = field(default_factory=dict)
    box_errors: tuple[BoxError, ...] = ()  # the largest misses, and the surest false boxes
    curves: tuple[PrecisionRecallCurve, ...] = ()  # a detector's
    by_size: tuple[SizeScore, ...] = ()

    def limited_to_known_classes(self, recalls: Mapping[str, float | None]) -> "Review":
        """Drop the suspects of the classes whose recall on held-out photos is weak."""
        unchecked = unchecked_classes(recalls)
        suspects = tuple(suspect for suspect in self.suspects if suspect.label not in unchecked)
        return replace(self, suspects=suspects, unchecked_classes=unchecked)

    def relabelled(self, labels: Mapping[str, str]) -> "Review":
        """Keep the photos that are still mistakes by these labels, which are given by hash."""

        def present(gallery: Sequence[Mistake]) -> tuple[Mistake, ...]:
            return tuple(replace(m, label=labels[m.sha256]) for m in gallery if m.sha256 in labels)

        def still_wrong(gallery: Sequence[Mistake]) -> tuple[Mistake, ...]:
            return tuple(mistake for mistake in present(gallery) if mistake.label != mistake.answer)

        return replace(
            self,
            mistakes=still_wrong(self.mistakes),
            suspects=still_wrong(self.suspects),
            examples=present(self.examples),
            unchecked_classes=None,
        )
