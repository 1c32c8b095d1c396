"""A detector's mAP50 and mAP50-95, with intervals from a bootstrap over the photos."""

import warnings
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from edgecnn.data.samples import Samples
from edgecnn.runtime.boxes import MIN_SCORE
from edgecnn.runtime.errors import InputError
from edgecnn.tasks.dead_classes import Tally
from edgecnn.tasks.detection.coco import Floats, Matches, match_boxes
from edgecnn.tasks.scores import ClassScores, Scores
from edgecnn.tasks.statistics import normal_interval


def score_detector(
    answers: Sequence[Any], samples: Samples, min_score: float = MIN_SCORE
) -> Scores:
    """Score a detector's answers, each of which is (boxes, 6): class, score and four edges."""
    return score_matches(match_boxes(answers, samples, min_score), samples)


def score_matches(by_class: Sequence[Matches], samples: Samples) -> Scores:
    """Score boxes that have been matched with the labelled objects."""
    classes = tuple(map(_class_scores, samples.classes, by_class))
    present = [matches for matches in by_class if matches.objects.any()]
    if not present:
        raise InputError("These photos show no object to score a detector on. Give more of them.")
    map_by_iou = np.mean([matches.average_precision for matches in present], axis=0)
    map50 = float(map_by_iou[0])
    resampled = np.array([matches.bootstrap(1)[:, 0] for matches in present])
    low, high = bootstrap_interval(map50, resampled, 0.95)
    return Scores(
        images=len(samples),
        accuracy=map50,
        accuracy_interval=(max(0.0, low), min(1.0, high)),
        top5_accuracy=None,
        balanced_accuracy=fmean(row.recall for row in classes if row.recall is not None),
        classes=classes,
        confusion=(),
        map50_95=float(map_by_iou.mean()),
    )


def bootstrap_interval(
    value: float, resampled: Floats, confidence: float = 0.90
) -> tuple[float, float]:
    """Return a normal interval around a mean over classes, with the bootstrap's standard error.

    `resampled` is (classes, resamples), with NaN where a resample has no object of a class.
    """
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return normal_interval(value, float(np.nanstd(np.nanmean(resampled, axis=0))), confidence)


def tally_matches(old: Mapping[str, Matches], new: Mapping[str, Matches]) -> dict[str, Tally]:
    """Count the objects of each class that two detectors find at their thresholds.

    It leaves out a class that either detector lacks, or that has no object.
    """
    return {
        label: Tally.of(int(matches.objects.sum()), matches.detected, new[label].detected)
        for label, matches in old.items()
        if label in new and matches.objects.any() and new[label].objects.any()
    }


def _class_scores(label: str, matches: Matches) -> ClassScores:
    detected = len(matches.detected)
    predicted = int(matches.is_confident.sum())
    objects = int(matches.objects.sum())
    return ClassScores(
        label=label,
        images=int(np.count_nonzero(matches.objects)),
        precision=detected / predicted if predicted else None,
        recall=detected / objects if objects else None,
        objects=objects,
        ap50=matches.ap50 if objects else None,
        ap50_95=float(matches.average_precision.mean()) if objects else None,
    )
