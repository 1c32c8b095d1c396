"""A detector's scores, its gate and its regressions. Intervals come from resampling the photos."""

import warnings
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Samples
from edgecnn.runtime.boxes import MIN_SCORE, box_iou
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.images import BoxXYXY
from edgecnn.tasks.compare import Answers, Change, Changes, LostCase, with_dead_classes
from edgecnn.tasks.dead_classes import Tallies, Tally, dead_classes, describe_loss
from edgecnn.tasks.detection.coco import Floats, Matches, match_boxes
from edgecnn.tasks.gate import (
    CLASS_DROP_ALLOWED,
    STRICT_ALLOWANCE,
    Verdict,
    disagreement,
    past_limit,
)
from edgecnn.tasks.scores import ClassScores, Scores
from edgecnn.tasks.statistics import FALSE_ALARMS, normal_interval

_IOUS = 10
_SAME_OBJECT = 0.5  # IoU

Boxes = NDArray[np.float32]


def score_detector(answers: Sequence[Any], samples: Samples) -> Scores:
    return _scores(match_boxes(answers, samples), samples)


def judge_detector(
    reference: Sequence[Sequence[Boxes]],
    candidate: Sequence[Sequence[Boxes]],
    samples: Samples,
    max_drop: float,
    training: Tallies | None = None,
) -> Verdict:
    """Compare two detectors' boxes on the validation photos.

    `training` says how both did on some training photos, which can show that a class is dead.
    """
    answers = [[outputs[0] for outputs in run] for run in (reference, candidate)]
    was, now = (match_boxes(own, samples) for own in answers)
    before, after = _scores(was, samples), _scores(now, samples)
    assert before.map50_95 is not None
    assert after.map50_95 is not None
    # (classes, resamples, IoUs)
    drops = np.array(
        [a.resampled(_IOUS) - b.resampled(_IOUS) for a, b in zip(was, now, strict=True)]
    )
    drop, strict_drop = before.accuracy - after.accuracy, before.map50_95 - after.map50_95
    interval = _interval(drop, drops[..., 0])

    failures = past_limit(drop, interval, max_drop)
    if (
        100 * strict_drop > STRICT_ALLOWANCE * max_drop
        and _interval(strict_drop, drops.mean(2))[0] > 0
    ):
        failures.append(f"mAP50-95 drops {100 * strict_drop:.1f} points, past twice --max-drop")
    pairs = np.hstack([_counterparts(*own) for own in zip(*answers, strict=True)])
    changed = int((pairs.min(axis=0) < MIN_SCORE / 2).sum())
    failures += disagreement(changed, pairs.shape[1], max_drop, "boxes")
    held_out = _tallies(*(dict(zip(samples.classes, run, strict=True)) for run in (was, now)))
    dead = dead_classes(held_out, training or {}, max_drop)
    # Every class is one more chance of a false alarm, so each is held to a stricter interval.
    confidence = 1 - FALSE_ALARMS / len(was)
    for label, old, new, own in zip(samples.classes, was, now, drops, strict=True):
        lost = float(old.average_precision[0] - new.average_precision[0])
        is_large = lost > CLASS_DROP_ALLOWED + max_drop / 100
        if is_large and _interval(lost, own[np.newaxis, :, 0], confidence)[0] > 0:
            failures.append(f"{label!r} loses {100 * lost:.0f} points of AP50")
        elif label in dead:
            failures.append(describe_loss(label, dead[label], "object"))
    return Verdict(
        reference=before,
        candidate=after,
        max_drop=max_drop,
        drop=drop,
        drop_interval=interval,
        agreement=1 - changed / max(1, pairs.shape[1]),
        divergence=_divergence(*pairs.clip(0.01, 0.99)),
        failures=tuple(failures),
        strict_drop=strict_drop,
    )


def tally_detectors(old: Answers, new: Answers) -> dict[str, Tally]:
    return _tallies(_matches_by_class(old), _matches_by_class(new))


def compare_detectors(old: Answers, new: Answers, max_drop: float) -> Changes:
    """A regression is a fall in AP50 past `max_drop` points and beyond chance, or a dead class."""
    was = _matches_by_class(old)
    now = _matches_by_class(new)
    shared = [label for label in sorted(old.labels) if _has_objects(was[label], now.get(label))]
    if not shared:
        raise InputError("These photos show none of the old model's classes. Raise --limit.")
    rises = {label: (now[label].resampled(1) - was[label].resampled(1))[:, 0] for label in shared}

    def change(name: str | None, labels: list[str], false_alarms: float) -> Change:
        before, after = (fmean(own[k].average_precision[0] for k in labels) for own in (was, now))
        resampled = np.array([rises[label] for label in labels])
        is_real = _interval(after - before, resampled, 1 - false_alarms)[1] < 0
        return Change(
            label=name,
            images=int(np.any([was[label].objects for label in labels], axis=0).sum()),
            old=before,
            new=after,
            change=after - before,
            interval=_interval(after - before, resampled),
            newly_wrong=sum(len(was[label].found - now[label].found) for label in labels),
            newly_right=sum(len(now[label].found - was[label].found) for label in labels),
            regressed=is_real and 100 * (before - after) > max_drop,
            measure="AP50" if name else "mAP50",
        )

    added = [label for label in sorted({*new.labels} - {*old.labels}) if now[label].objects.any()]
    classes = [change(label, [label], FALSE_ALARMS / len(shared)) for label in shared]
    tallies = _tallies({label: was[label] for label in shared}, now)
    return Changes(
        overall=change(None, shared, FALSE_ALARMS),
        classes=with_dead_classes(classes, tallies, max_drop),
        added={label: float(now[label].average_precision[0]) for label in added},
        losses=[
            LostCase(old.samples.photos[photo], label, None, _edges(old.samples, photo, place))
            for label in shared
            for photo, place in sorted(was[label].found - now[label].found)
        ],
        tallies=tallies,
    )


def _matches_by_class(model: Answers) -> dict[str, Matches]:
    matches = match_boxes(model.answers, model.samples)
    return dict(zip(model.samples.classes, matches, strict=True))


def _tallies(was: Mapping[str, Matches], now: Mapping[str, Matches]) -> dict[str, Tally]:
    """Count the objects of each class that the two detectors find at the default score."""
    return {
        label: Tally.of(int(matches.objects.sum()), matches.found, now[label].found)
        for label, matches in was.items()
        if _has_objects(matches, now.get(label))
    }


def _edges(samples: Samples, photo: int, place: int) -> BoxXYXY:
    return samples.in_photo(photo, samples.boxes(photo)[place, 2:])


def _has_objects(*sides: Matches | None) -> bool:
    return all(own and own.objects.any() for own in sides)


def _scores(matches: list[Matches], samples: Samples) -> Scores:
    classes = tuple(map(_class_scores, samples.classes, matches))
    if not (present := [own for own in matches if own.objects.any()]):
        raise InputError("These photos show no object to score a detector on. Give more of them.")
    average = np.mean([own.average_precision for own in present], axis=0)
    map50, resampled = float(average[0]), np.array([own.resampled(1)[:, 0] for own in present])
    low, high = _interval(map50, resampled, 0.95)
    return Scores(
        images=len(samples),
        accuracy=map50,
        accuracy_interval=(max(0.0, low), min(1.0, high)),
        top5_accuracy=None,
        balanced_accuracy=fmean(row.recall for row in classes if row.recall is not None),
        classes=classes,
        confusion=(),
        map50_95=float(average.mean()),
    )


def _class_scores(label: str, own: Matches) -> ClassScores:
    found, claimed, objects = len(own.found), int(own.sure.sum()), int(own.objects.sum())
    return ClassScores(
        label=label,
        images=int(np.count_nonzero(own.objects)),
        precision=found / claimed if claimed else None,
        recall=found / objects if objects else None,
        objects=objects,
        ap50=float(own.average_precision[0]) if objects else None,
        ap50_95=float(own.average_precision.mean()) if objects else None,
    )


def _interval(value: float, resampled: Floats, confidence: float = 0.90) -> tuple[float, float]:
    """`resampled` has a row for each class, with NaN where a draw had none of its objects."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return normal_interval(value, float(np.nanstd(np.nanmean(resampled, axis=0))), confidence)


def _counterparts(before: Boxes, after: Boxes) -> Floats:
    """For each box that either model is sure of, both models' best scores for that object."""
    sure = np.vstack([rows[rows[:, 1] >= MIN_SCORE] for rows in (before, after)])[:, np.newaxis]

    def best(rows: Boxes) -> Floats:
        same = (box_iou(sure[..., 2:], rows[:, 2:]) >= _SAME_OBJECT) & (sure[..., 0] == rows[:, 0])
        return np.asarray((same * rows[:, 1]).max(axis=1, initial=0), float)

    return np.array([best(before), best(after)])


def _divergence(before: Floats, after: Floats) -> float:
    each = before * np.log(before / after) + (1 - before) * np.log((1 - before) / (1 - after))
    return float(each.sum() / max(1, len(each)))
