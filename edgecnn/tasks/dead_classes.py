"""Find the classes that one model recognises and its successor no longer does.

A class with a few held-out photos can fall from 100% to 0% and stay inside a confidence interval.
The export gate and `compare` therefore apply the rules here too, with training photos as evidence.
"""

import math
import random
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from edgecnn.data.photos import Photo
from edgecnn.runtime.text import counted
from edgecnn.tasks.statistics import FALSE_ALARMS

# Missing this many cases of a class, with none right, is never put down to chance.
CONCLUSIVE_CASES = 3

# A class with this many held-out photos needs no training photos, and no class gets more.
_ENOUGH_PHOTOS = 20
_TRAINING_PHOTO_BUDGET = 300


@dataclass(frozen=True)
class Tally:
    """How two models did on the same cases of one class: photos, or a detector's objects."""

    total: int = 0
    before: int = 0  # cases that the first model gets right
    after: int = 0
    lost: int = 0  # right before, and wrong after

    @classmethod
    def of(cls, total: int, before: Collection[object], after: Collection[object]) -> "Tally":
        """Count the cases that each model gets right."""
        return cls(total, len(before), len(after), len({*before} - {*after}))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.total + other.total,
            self.before + other.before,
            self.after + other.after,
            self.lost + other.lost,
        )

    @property
    def gained(self) -> int:
        return self.after - self.before + self.lost

    @property
    def is_wiped_out(self) -> bool:
        return self.after == 0 and self.before >= CONCLUSIVE_CASES

    @property
    def has_collapsed(self) -> bool:
        """Whether the first model recognised the class, and at most a third of that is left."""
        was_recognised = 3 * self.before >= self.total > 0
        return self.is_wiped_out or (was_recognised and 3 * self.after <= self.before)


Tallies: TypeAlias = Mapping[str, Tally]  # by class


def tally_answers(answers: Iterable[tuple[str, str | None, str | None]]) -> dict[str, Tally]:
    """Count each class's photos, from every photo's label, first answer and second answer."""
    tallies: dict[str, Tally] = {}
    for label, before, after in answers:
        photo = Tally(1, int(before == label), int(after == label), int(before == label != after))
        tallies[label] = tallies.get(label, Tally()) + photo
    return tallies


def pool_tallies(held_out: Tallies, training: Tallies) -> dict[str, Tally]:
    """Add up the held-out and the training tallies of each class."""
    return {
        label: held_out.get(label, Tally()) + training.get(label, Tally())
        for label in sorted({*held_out, *training})
    }


def collapsed_classes(held_out: Tallies, training: Tallies, max_drop: float) -> dict[str, Tally]:
    """Return the classes that look dead or nearly so, each with the counts that suggest it.

    Training photos can show that any class has collapsed, but they outweigh the held-out photos
    only for a class that lost one or two of those.
    `max_drop` can allow a class to be nearly dead. A dead one counts as a drop of 100 points.
    """
    collapsed = {}
    for label, together in pool_tallies(held_out, training).items():
        tally = held_out[label] if held_out.get(label, Tally()).is_wiped_out else together
        drop = (tally.before - tally.after) / tally.total if tally.after else 1
        if tally.has_collapsed and 100 * drop > max_drop:
            collapsed[label] = tally
    return collapsed


def dead_classes(held_out: Tallies, training: Tallies, max_drop: float) -> dict[str, Tally]:
    """Return the collapsed classes whose loss is more than the other classes' churn explains."""
    everything = sum(held_out.values(), Tally())
    sizes = [tally.before for tally in pool_tallies(held_out, training).values() if tally.before]
    dead = {}
    for label, tally in collapsed_classes(held_out, training, max_drop).items():
        this_class = held_out.get(label, Tally())
        churn = (everything.lost - this_class.lost) / max(1, everything.before - this_class.before)
        # Every class that is as small is one more chance of a false alarm.
        chances = sum(size <= tally.before for size in sizes)
        if tally.is_wiped_out or chances * _chance_of_loss(tally, churn) < FALSE_ALARMS / 2:
            dead[label] = tally
    return dead


def unsure_classes(held_out: Tallies, training: Tallies, max_drop: float) -> dict[str, Tally]:
    """Return the classes that the first model mostly answers, and the second never does.

    These tallies count only the answers that are both right and sure.
    """
    return {
        label: tally
        for label, tally in (*pool_tallies(held_out, training).items(), *held_out.items())
        if tally.is_wiped_out and 2 * tally.before >= tally.total and max_drop < 100
    }


def describe_unsure(label: str, tally: Tally) -> str:
    """Say that the second model always abstains on a class, or gets it wrong."""
    return (
        f"{label!r} is never answered, down from {tally.before:,} to 0 sure and right of its "
        f"{counted(tally.total, 'photo')}"
    )


def describe_loss(label: str, tally: Tally, case: str) -> str:
    """Say that a class is dead, or nearly so. `case` is "photo" or "object"."""
    state = "is nearly dead" if tally.after else "is dead"
    return (
        f"{label!r} {state}, down from {tally.before:,} to {tally.after:,} right of its "
        f"{counted(tally.total, case)}"
    )


def scarce_classes(classes: Sequence[str], held_out: Sequence[Photo]) -> list[str]:
    """Return the classes that have too few held-out photos to be judged on those alone."""
    counts = Counter(label for photo in held_out for label in photo.class_names)
    return [label for label in classes if counts[label] < _ENOUGH_PHOTOS]


def training_evidence(
    classes: Sequence[str], held_out: Sequence[Photo], training: Sequence[Photo]
) -> list[Photo]:
    """Choose training photos of the scarce classes.

    There are at most 300 in all, or three for each such class if that is more.
    """
    scarce = scarce_classes(classes, held_out)
    if not scarce:
        return []
    share = max(CONCLUSIVE_CASES, min(_ENOUGH_PHOTOS, _TRAINING_PHOTO_BUDGET // len(scarce)))
    wanted = Counter(dict.fromkeys(scarce, share))
    chosen = []
    for photo in random.Random(0).sample(training, len(training)):
        if any(wanted[label] > 0 for label in photo.class_names):
            wanted.subtract(photo.class_names)
            chosen.append(photo)
    return chosen


def _chance_of_loss(tally: Tally, churn: float) -> float:
    """Bound the chance of so large a loss, if each right case is lost with probability `churn`."""
    if churn == 0:
        return 0.0
    loss = tally.before - tally.after
    return math.exp(min(0.0, math.log(math.comb(tally.before, loss)) + loss * math.log(churn)))
