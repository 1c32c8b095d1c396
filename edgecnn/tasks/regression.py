"""Whether a new model is worse than an old one, from their answers on the same photos."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edgecnn.data.photos import Photo
from edgecnn.data.samples import Samples
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.images import Edges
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
class Loss:
    """What the old model got right, and the new one does not."""

    photo: Photo
    label: str
    answer: str | None  # None: an object that is no longer found
    edges: Edges | None = None


@dataclass(frozen=True)
class Changes:
    overall: Change  # on the classes that the old model has
    classes: list[Change]
    added: dict[str, float]  # the new model's figure in each class that only it has
    losses: list[Loss]


def compare_classifiers(old: Answers, new: Answers, max_drop: float) -> Changes:
    before, after = ([own.labels[answer[0]] for answer in own.answers] for own in (old, new))
    rows, known = list(zip(old.samples.photos, before, after, strict=True)), {*old.labels}
    shared = [(photo.label, was, now) for photo, was, now in rows if photo.label in known]
    if not shared:
        raise InputError("These photos show none of the old model's classes. Raise --limit.")
    added = {
        label: sum(right) / len(right)
        for label in sorted({*new.labels} - known)
        if (right := [now == label for photo, _, now in rows if photo.label == label])
    }
    losses = [Loss(photo, was, now) for photo, was, now in rows if was == photo.label != now]
    return Changes(*changes(shared, max_drop), added, losses)


def changes(
    answers: Sequence[tuple[str, str, str]], max_drop: float
) -> tuple[Change, list[Change]]:
    """Overall and in each class, from each photo's label, old answer and new answer.

    A regression is past `max_drop` points and beyond chance.
    """
    outcomes = defaultdict(list)
    for label, before, after in answers:
        outcomes[label].append((before == label, after == label))
    everything = [outcome for own in outcomes.values() for outcome in own]
    # Every class is one more chance of a false alarm, so each is held to a stricter interval.
    return _change(None, everything, max_drop, FALSE_ALARMS), [
        _change(label, own, max_drop, FALSE_ALARMS / len(outcomes))
        for label, own in sorted(outcomes.items())
    ]


def _change(
    label: str | None, outcomes: list[tuple[bool, bool]], max_drop: float, false_alarms: float
) -> Change:
    total, lost, gained = (
        len(outcomes),
        outcomes.count((True, False)),
        outcomes.count((False, True)),
    )
    least, most = paired_drop_interval(lost, gained, total)
    real = paired_drop_interval(lost, gained, total, 1 - false_alarms)[0] > 0
    return Change(
        label=label,
        images=total,
        old=sum(before for before, _ in outcomes) / total,
        new=sum(after for _, after in outcomes) / total,
        change=(gained - lost) / total,
        interval=(-most, -least),
        newly_wrong=lost,
        newly_right=gained,
        regressed=real and 100 * (lost - gained) > max_drop * total,
        measure="accuracy" if label is None else "recall",
    )
