"""Whether a new model is worse than an old one, from their answers on the same photos."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from edgecnn.data.photos import Photo
from edgecnn.data.samples import Samples
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.images import BoxXYXY
from edgecnn.tasks.dead_classes import Tallies, Tally, dead_classes, tally_answers
from edgecnn.tasks.statistics import FALSE_ALARMS, paired_drop_interval
from edgecnn.text import points


@dataclass(frozen=True)
class Change:
    label: str | None  # None: overall
    images: int
    old: float
    new: float
    change: float
    interval: tuple[float, float]  # paired, 90%
    newly_wrong: int
    newly_right: int
    regressed: bool
    measure: str

    def __str__(self) -> str:
        what = self.measure if self.label is None else f"the {self.measure} of {self.label!r}"
        low, high = map(points, self.interval)
        return f"{what} fell from {self.old:.1%} to {self.new:.1%} (90% interval {low} to {high})"


@dataclass(frozen=True)
class Answers:
    labels: Sequence[str]  # the model's own
    samples: Samples
    answers: Sequence[Any]


@dataclass(frozen=True)
class LostCase:
    """What the old model got right, and the new one does not."""

    photo: Photo
    label: str
    answer: str | None  # None: an object that is no longer found
    edges: BoxXYXY | None = None


@dataclass(frozen=True)
class Changes:
    overall: Change  # on the classes that the old model has
    classes: list[Change]
    added: dict[str, float]  # the new model's figure in each class that only it has
    losses: list[LostCase]
    tallies: Tallies  # of the classes in `classes`


def tally_classifiers(old: Answers, new: Answers) -> dict[str, Tally]:
    return tally_answers((photo.label, was, now) for photo, was, now in _named(old, new))


def tally_sure_answers(
    old: Answers, new: Answers, old_is_sure: Iterable[bool], new_is_sure: Iterable[bool]
) -> dict[str, Tally]:
    """Count an answer as right only if the model is also sure of it."""
    rows = zip(_named(old, new), old_is_sure, new_is_sure, strict=True)
    return tally_answers(
        (photo.label, was if was_sure else None, now if is_sure else None)
        for (photo, was, now), was_sure, is_sure in rows
    )


def compare_classifiers(old: Answers, new: Answers, max_drop: float) -> Changes:
    rows = _named(old, new)
    known = {*old.labels}
    shared = [(photo.label, was, now) for photo, was, now in rows if photo.label in known]
    if not shared:
        raise InputError("These photos show none of the old model's classes. Raise --limit.")
    added = {
        label: sum(right) / len(right)
        for label in sorted({*new.labels} - known)
        if (right := [now == label for photo, _, now in rows if photo.label == label])
    }
    losses = [LostCase(photo, was, now) for photo, was, now in rows if was == photo.label != now]
    return Changes(*changes(shared, max_drop), added, losses, tally_answers(shared))


def changes(
    answers: Sequence[tuple[str, str, str]], max_drop: float
) -> tuple[Change, list[Change]]:
    """Overall and in each class, from each photo's label, old answer and new answer.

    A regression is past `max_drop` points and beyond chance, or is a class that has died.
    """
    tallies = tally_answers(answers)
    overall = _change(None, sum(tallies.values(), Tally()), max_drop, FALSE_ALARMS)
    # Every class is one more chance of a false alarm, so each is held to a stricter interval.
    classes = [
        _change(label, tallies[label], max_drop, FALSE_ALARMS / len(tallies))
        for label in sorted(tallies)
    ]
    return overall, with_dead_classes(classes, tallies, max_drop)


def with_dead_classes(
    classes: Sequence[Change], held_out: Tallies, max_drop: float
) -> list[Change]:
    """Mark each class that has died as a regression, however wide its interval."""
    dead = dead_classes(held_out, {}, max_drop)
    return [replace(row, regressed=True) if row.label in dead else row for row in classes]


def _named(old: Answers, new: Answers) -> list[tuple[Photo, str, str]]:
    """Pair each photo with the classes that the two models answer."""
    before, after = ([model.labels[top[0]] for top in model.answers] for model in (old, new))
    return list(zip(old.samples.photos, before, after, strict=True))


def _change(label: str | None, tally: Tally, max_drop: float, false_alarms: float) -> Change:
    least, most = paired_drop_interval(tally.lost, tally.gained, tally.total)
    real = paired_drop_interval(tally.lost, tally.gained, tally.total, 1 - false_alarms)[0] > 0
    return Change(
        label=label,
        images=tally.total,
        old=tally.before / tally.total,
        new=tally.after / tally.total,
        change=(tally.after - tally.before) / tally.total,
        interval=(-most, -least),
        newly_wrong=tally.lost,
        newly_right=tally.gained,
        regressed=real and 100 * (tally.before - tally.after) > max_drop * tally.total,
        measure="accuracy" if label is None else "recall",
    )
