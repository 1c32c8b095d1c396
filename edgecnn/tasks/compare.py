"""The result of comparing an old and a new model on the same photos, which all tasks share.

Each task makes the comparison in its `compare` module.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from edgecnn.data.photos import Photo
from edgecnn.data.samples import Samples
from edgecnn.runtime.boxes import MIN_SCORE
from edgecnn.runtime.preprocessing import BoxXYXY
from edgecnn.runtime.text import points
from edgecnn.tasks.dead_classes import Tallies, dead_classes

NO_SHARED_CLASS = "These photos show none of the old model's classes. Raise --limit."


@dataclass(frozen=True)
class Answers:
    """One model's decoded answer for each of some photos."""

    labels: Sequence[str]  # the model's classes, which may not be those of the photos
    samples: Samples
    answers: Sequence[Any]
    min_score: float = MIN_SCORE  # a detector's threshold


@dataclass(frozen=True)
class Change:
    """The change in one metric from the old model to the new, overall or in one class."""

    label: str | None  # None: overall
    images: int
    old: float
    new: float
    change: float
    interval: tuple[float, float]  # paired, 90%
    newly_wrong: int
    newly_right: int
    regressed: bool
    measure: str  # the metric's name

    def __str__(self) -> str:
        what = self.measure if self.label is None else f"the {self.measure} of {self.label!r}"
        low, high = map(points, self.interval)
        return f"{what} fell from {self.old:.1%} to {self.new:.1%} (90% interval {low} to {high})"


@dataclass(frozen=True)
class LostCase:
    """A photo or an object that the old model got right, and the new one does not."""

    photo: Photo
    label: str
    answer: str | None  # None: an object that is no longer detected
    edges: BoxXYXY | None = None


@dataclass(frozen=True)
class Changes:
    """All that differs between the answers of an old and a new model."""

    overall: Change  # on the classes that the old model has
    classes: list[Change]
    added: dict[str, float]  # the new model's figure in each class that only it has
    losses: list[LostCase]
    tallies: Tallies  # of the classes in `classes`


def mark_dead_classes(
    classes: Sequence[Change], held_out: Tallies, max_drop: float
) -> list[Change]:
    """Mark each class that has died as a regression, however wide its interval."""
    dead = dead_classes(held_out, {}, max_drop)
    return [replace(row, regressed=True) if row.label in dead else row for row in classes]
