"""The accuracy gate for a detector."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Samples
from edgecnn.runtime.boxes import MIN_SCORE, box_iou
from edgecnn.tasks.dead_classes import Tallies, dead_classes, describe_loss
from edgecnn.tasks.detection.coco import IOU_THRESHOLDS, Floats, Matches, match_boxes
from edgecnn.tasks.detection.metrics import bootstrap_interval, score_matches, tally_matches
from edgecnn.tasks.gate import (
    CLASS_DROP_ALLOWED,
    STRICT_ALLOWANCE,
    Verdict,
    agreement_failures,
    drop_failures,
)
from edgecnn.tasks.statistics import FALSE_ALARMS

Boxes = NDArray[np.float32]  # (boxes, 6): class, score and four edges

_SAME_OBJECT_IOU = 0.5


def judge_detector(
    reference: Sequence[Sequence[Boxes]],
    candidate: Sequence[Sequence[Boxes]],
    samples: Samples,
    max_drop: float,
    training: Tallies | None = None,
    min_score: float = MIN_SCORE,
) -> Verdict:
    """Compare two detectors' boxes on the validation photos.

    `training` says how both did on some training photos, which can show that a class is dead.
    """
    old_boxes = [outputs[0] for outputs in reference]
    new_boxes = [outputs[0] for outputs in candidate]
    old = dict(zip(samples.classes, match_boxes(old_boxes, samples, min_score), strict=True))
    new = dict(zip(samples.classes, match_boxes(new_boxes, samples, min_score), strict=True))
    before = score_matches(list(old.values()), samples)
    after = score_matches(list(new.values()), samples)
    assert before.map50_95 is not None
    assert after.map50_95 is not None

    # (classes, resamples, IoU thresholds)
    resampled_drops = np.array(
        [old[name].bootstrap(IOU_THRESHOLDS) - new[name].bootstrap(IOU_THRESHOLDS) for name in old]
    )
    drop = before.accuracy - after.accuracy
    interval = bootstrap_interval(drop, resampled_drops[..., 0])
    failures = drop_failures(drop, interval, max_drop)

    strict_drop = before.map50_95 - after.map50_95
    least_strict_drop, _ = bootstrap_interval(strict_drop, resampled_drops.mean(axis=2))
    if 100 * strict_drop > STRICT_ALLOWANCE * max_drop and least_strict_drop > 0:
        failures.append(f"mAP50-95 drops {100 * strict_drop:.1f} points, past twice --max-drop")

    pairs = zip(old_boxes, new_boxes, strict=True)
    paired = np.hstack([_paired_scores(*pair, min_score) for pair in pairs])
    box_count = paired.shape[1]
    changed = int((paired.min(axis=0) < min_score / 2).sum())
    failures += agreement_failures(changed, box_count, max_drop, "boxes")
    failures += _class_failures(old, new, resampled_drops[..., 0], training or {}, max_drop)
    return Verdict(
        reference=before,
        candidate=after,
        max_drop=max_drop,
        drop=drop,
        drop_interval=interval,
        agreement=1 - changed / max(1, box_count),
        divergence=_bernoulli_kl_divergence(*paired.clip(0.01, 0.99)),
        failures=tuple(failures),
        strict_drop=strict_drop,
    )


def _class_failures(
    old: dict[str, Matches],
    new: dict[str, Matches],
    resampled_drops: Floats,
    training: Tallies,
    max_drop: float,
) -> list[str]:
    """Check each class. `resampled_drops` is (classes, resamples), in AP50."""
    dead = dead_classes(tally_matches(old, new), training, max_drop)
    # Bonferroni's correction, since every class is one more chance of a false alarm.
    confidence = 1 - FALSE_ALARMS / len(old)
    failures = []
    for label, resampled in zip(old, resampled_drops, strict=True):
        drop = old[label].ap50 - new[label].ap50
        least_drop, _ = bootstrap_interval(drop, resampled[np.newaxis], confidence)
        if drop > CLASS_DROP_ALLOWED + max_drop / 100 and least_drop > 0:
            failures.append(f"{label!r} loses {100 * drop:.0f} points of AP50")
        elif label in dead:
            failures.append(describe_loss(label, dead[label], "object"))
    return failures


def _paired_scores(before: Boxes, after: Boxes, min_score: float) -> Floats:
    """Return (2, boxes): both models' best scores for each box that either is confident of."""
    confident = np.vstack([rows[rows[:, 1] >= min_score] for rows in (before, after)])
    confident = confident[:, np.newaxis]

    def best_scores(rows: Boxes) -> Floats:
        overlaps = box_iou(confident[..., 2:], rows[:, 2:]) >= _SAME_OBJECT_IOU
        is_same_object = overlaps & (confident[..., 0] == rows[:, 0])
        return np.asarray((is_same_object * rows[:, 1]).max(axis=1, initial=0), float)

    return np.array([best_scores(before), best_scores(after)])


def _bernoulli_kl_divergence(before: Floats, after: Floats) -> float:
    by_box = before * np.log(before / after) + (1 - before) * np.log((1 - before) / (1 - after))
    return float(by_box.sum() / max(1, len(by_box)))
