"""The accuracy gate: its verdict and its rules, and how it judges a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Samples
from edgecnn.runtime.postprocessing import top_classes
from edgecnn.tasks.dead_classes import Tallies, dead_classes, describe_loss, pooled, tally_answers
from edgecnn.tasks.scores import Scores, score_classifier
from edgecnn.tasks.statistics import FALSE_ALARMS, paired_drop_interval

GATE_OFF = 100  # as --max-drop
# The share of photos, beyond --max-drop, on which the two models may differ.
_DISAGREEMENT_ALLOWED = 0.10
# How much more recall than --max-drop one class may lose.
CLASS_DROP_ALLOWED = 0.10
# How many times --max-drop a detector's mAP50-95 may lose.
STRICT_ALLOWANCE = 2
# Rounding mostly flips photos that were in doubt, and so gains nearly as many as it loses.
_DROP_PER_CHANGED_ANSWER = 0.3
_DROP_PER_NAT = 0.5


@dataclass(frozen=True)
class Verdict:
    reference: Scores
    candidate: Scores
    max_drop: float  # points; every other figure is a fraction
    drop: float
    drop_interval: tuple[float, float]  # paired, 90%
    agreement: float  # of the top class, or of a detector's sure boxes
    divergence: float  # mean KL(reference || candidate), in nats
    failures: tuple[str, ...]
    strict_drop: float | None = None  # in a detector's mAP50-95

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def within_limit(self) -> bool:
        worst = max(self.drop, (self.strict_drop or 0) / STRICT_ALLOWANCE)
        return round(100 * worst, 9) <= self.max_drop

    @property
    def probably_past_limit(self) -> bool:
        """By the two signals that are steadier than accuracy on a few hundred photos."""
        if self.max_drop >= GATE_OFF:
            return False
        # One changed answer is too few to go by.
        changed = max(0.0, 1 - self.agreement - 1 / self.reference.images)
        expected = max(_DROP_PER_CHANGED_ANSWER * changed, _DROP_PER_NAT * self.divergence)
        return 100 * expected > self.max_drop


def judge_classifier(
    reference: Sequence[Sequence[NDArray[np.float32]]],
    candidate: Sequence[Sequence[NDArray[np.float32]]],
    samples: Samples,
    max_drop: float,
    training: Tallies | None = None,
) -> Verdict:
    """Compare two models' probabilities on the validation photos.

    `training` says how both did on some training photos, which count only in each class's checks.
    """
    before, after = (np.stack([outputs[0] for outputs in run]) for run in (reference, candidate))
    was_right, is_right = (scores.argmax(1) == samples.targets for scores in (before, after))
    lost, gained = was_right & ~is_right, is_right & ~was_right
    total = len(samples)
    drop = int(lost.sum() - gained.sum()) / total
    interval = paired_drop_interval(int(lost.sum()), int(gained.sum()), total)
    changed = int((before.argmax(1) != after.argmax(1)).sum())

    names = samples.classes
    held_out = tally_answers(
        (photo.label, names[was], names[now])
        for photo, was, now in zip(samples.photos, before.argmax(1), after.argmax(1), strict=True)
    )

    failures = past_limit(drop, interval, max_drop)
    failures += disagreement(changed, total, max_drop, "photos")
    failures += _class_failures(held_out, training or {}, max_drop)
    return Verdict(
        reference=score_classifier([top_classes(outputs) for outputs in reference], samples),
        candidate=score_classifier([top_classes(outputs) for outputs in candidate], samples),
        max_drop=max_drop,
        drop=drop,
        drop_interval=interval,
        agreement=1 - changed / total,
        divergence=_divergence(before, after),
        failures=tuple(failures),
    )


def past_limit(drop: float, interval: tuple[float, float], max_drop: float) -> list[str]:
    if round(100 * drop, 9) > max_drop and interval[0] > 0:
        return [f"the drop of {100 * drop:.1f} points is past --max-drop {max_drop:g}"]
    return []


def disagreement(changed: int, total: int, max_drop: float, what: str) -> list[str]:
    floor = 1 - _DISAGREEMENT_ALLOWED - max_drop / 100
    # One changed answer proves nothing, however few there are.
    if changed <= 1 or (share := 1 - changed / total) >= floor:
        return []
    return [f"the two agree on {share:.1%} of {what}, under the floor of {floor:.0%}"]


def _class_failures(held_out: Tallies, training: Tallies, max_drop: float) -> list[str]:
    """A rare class can vanish without moving the overall accuracy."""
    together = pooled(held_out, training)
    allowed = CLASS_DROP_ALLOWED + max_drop / 100
    # Every class is one more chance of a false alarm, so each is held to a stricter interval.
    confidence = 1 - FALSE_ALARMS / len(together)
    failures = {
        label: describe_loss(label, tally, "photo")
        for label, tally in dead_classes(held_out, training, max_drop).items()
    }
    for label, tally in (*together.items(), *held_out.items()):
        drop = (tally.before - tally.after) / tally.total
        least = paired_drop_interval(tally.lost, tally.gained, tally.total, confidence)[0]
        if drop > allowed and least > 0:
            failures[label] = f"{label!r} loses {100 * drop:.0f} points of recall"
    return list(failures.values())


def _divergence(before: NDArray[np.float32], after: NDArray[np.float32]) -> float:
    log_ratio = np.log(np.maximum(before, 1e-9) / np.maximum(after, 1e-9))
    return max(0.0, float((before * log_ratio).sum(axis=1).mean()))
