"""Test whether a new classifier is worse than an old one, by their answers on the same photos."""

from collections.abc import Iterable, Sequence

from edgecnn.data.photos import Photo
from edgecnn.runtime.errors import InputError
from edgecnn.tasks.compare import (
    NO_SHARED_CLASS,
    Answers,
    Change,
    Changes,
    LostCase,
    mark_dead_classes,
)
from edgecnn.tasks.dead_classes import Tally, tally_answers
from edgecnn.tasks.statistics import FALSE_ALARMS, paired_drop_interval


def compare_classifiers(old: Answers, new: Answers, max_drop: float) -> Changes:
    """Compare two classifiers on the old one's classes, and score the classes that are new."""
    rows = _answered_labels(old, new)
    old_labels = set(old.labels)
    shared = [(photo.label, was, now) for photo, was, now in rows if photo.label in old_labels]
    if not shared:
        raise InputError(NO_SHARED_CLASS)
    added = {}
    for label in sorted(set(new.labels) - old_labels):
        is_right = [now == label for photo, _, now in rows if photo.label == label]
        if is_right:
            added[label] = sum(is_right) / len(is_right)
    losses = [LostCase(photo, was, now) for photo, was, now in rows if was == photo.label != now]
    overall, classes = accuracy_changes(shared, max_drop)
    return Changes(overall, classes, added, losses, tally_answers(shared))


def accuracy_changes(
    answers: Sequence[tuple[str, str, str]], max_drop: float
) -> tuple[Change, list[Change]]:
    """Return the change overall and by class, from each photo's label, old answer and new answer.

    A regression is past `max_drop` points and beyond chance, or is a class that has died.
    """
    tallies = tally_answers(answers)
    overall = _change(None, sum(tallies.values(), Tally()), max_drop, FALSE_ALARMS)
    # Bonferroni's correction, since every class is one more chance of a false alarm.
    classes = [
        _change(label, tallies[label], max_drop, FALSE_ALARMS / len(tallies))
        for label in sorted(tallies)
    ]
    return overall, mark_dead_classes(classes, tallies, max_drop)


def tally_classifiers(old: Answers, new: Answers) -> dict[str, Tally]:
    """Count the photos of each class that the two classifiers get right."""
    return tally_answers((photo.label, was, now) for photo, was, now in _answered_labels(old, new))


def tally_sure_answers(
    old: Answers, new: Answers, old_is_sure: Iterable[bool], new_is_sure: Iterable[bool]
) -> dict[str, Tally]:
    """Count an answer as right only if the model is also sure of it."""
    rows = zip(_answered_labels(old, new), old_is_sure, new_is_sure, strict=True)
    return tally_answers(
        (photo.label, was if was_sure else None, now if is_sure else None)
        for (photo, was, now), was_sure, is_sure in rows
    )


def _answered_labels(old: Answers, new: Answers) -> list[tuple[Photo, str, str]]:
    """Pair each photo with the classes that the two models answer."""
    before = [old.labels[ranking[0]] for ranking in old.answers]
    after = [new.labels[ranking[0]] for ranking in new.answers]
    return list(zip(old.samples.photos, before, after, strict=True))


def _change(label: str | None, tally: Tally, max_drop: float, false_alarms: float) -> Change:
    counts = tally.lost, tally.gained, tally.total
    least_drop, most_drop = paired_drop_interval(*counts)
    is_significant = paired_drop_interval(*counts, confidence=1 - false_alarms)[0] > 0
    return Change(
        label=label,
        images=tally.total,
        old=tally.before / tally.total,
        new=tally.after / tally.total,
        change=(tally.after - tally.before) / tally.total,
        interval=(-most_drop, -least_drop),
        newly_wrong=tally.lost,
        newly_right=tally.gained,
        regressed=is_significant and 100 * (tally.before - tally.after) > max_drop * tally.total,
        measure="accuracy" if label is None else "recall",
    )
