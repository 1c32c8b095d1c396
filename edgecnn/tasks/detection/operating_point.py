"""Choose a detector's score threshold, and the offsets to its logits that reach a chosen recall."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Samples
from edgecnn.runtime.boxes import MIN_SCORE
from edgecnn.tasks.detection.coco import Floats, Matches, match_boxes
from edgecnn.tasks.recall_targets import SLACK, OperatingPoint, RecallTarget
from edgecnn.tasks.tolerance import lower_limit

_THRESHOLDS = np.arange(0.05, 0.9, 0.01)
# Thresholds whose F1 is this close to the best are as good, and the middle one is the safest.
_F1_TOLERANCE = 0.01
# Under this score, boxes turn up all over any photo.
_LEAST_SCORE = 0.02


def choose_min_score(answers: Sequence[Any], val: Samples) -> float:
    """Return the threshold with the best F1 on these photos, averaged over the classes."""
    by_class = match_boxes(answers, val, iou_thresholds=1)
    f1 = np.mean([_f1(matches) for matches in by_class if matches.objects.any()], axis=0)
    if not f1.any():
        return MIN_SCORE
    return round(float(np.median(_THRESHOLDS[f1 >= f1.max() - _F1_TOLERANCE])), 2)


def choose_detector_point(
    answers: Sequence[Any],
    val: Samples,
    target_recall: Mapping[str, float],
    group_of: Mapping[str, str],
    min_score: float,
) -> OperatingPoint:
    """Find the smallest offsets that lift enough of each class's objects over `min_score`."""
    targets = tuple(RecallTarget.of(*pair, val, group_of) for pair in target_recall.items())
    by_class = dict(zip(val.classes, match_boxes(answers, val, iou_thresholds=1), strict=True))
    offsets = dict.fromkeys(val.classes, 0.0)
    for target in targets:
        matches = by_class[target.label]
        found = matches.scores[matches.counted[0] & (matches.matched[0] >= 0)]
        logits = _logit(np.append(found, np.zeros(matches.objects.sum() - len(found))))
        limit = lower_limit(logits, target.groups, target.recall)
        least = float(_logit(_LEAST_SCORE))
        if limit < least and (target.is_promised or np.mean(logits >= least) < target.recall):
            return OperatingPoint(targets, None)
        offsets[target.label] = max(0.0, float(_logit(min_score)) - max(limit, least) + SLACK)
    return OperatingPoint(targets, tuple(round(offset, 4) for offset in offsets.values()))


def shift_scores(boxes: NDArray[np.float32], offsets: Sequence[float]) -> NDArray[np.float32]:
    """Return (boxes, 6) rows with the scores that these offsets give. NMS keeps the same ones."""
    shifted = boxes.copy()
    shifted[:, 1] = 1 / (
        1 + np.exp(-_logit(boxes[:, 1]) - np.take(offsets, boxes[:, 0].astype(int)))
    )
    return shifted


def _f1(matches: Matches) -> Floats:
    is_given = matches.counted[0] & (matches.scores >= _THRESHOLDS[:, np.newaxis])
    hits = (is_given & (matches.matched[0] >= 0)).sum(axis=1)
    return np.asarray(2 * hits / (is_given.sum(axis=1) + matches.objects.sum()))


def _logit(scores: Any) -> Floats:
    scores = np.clip(scores, 1e-6, 1 - 1e-6)
    return np.asarray(np.log(scores / (1 - scores)), np.float64)
