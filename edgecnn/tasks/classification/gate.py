"""The accuracy gate for a classifier."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Samples
from edgecnn.runtime.postprocessing import top_classes
from edgecnn.tasks.classification.confidence import Probabilities
from edgecnn.tasks.classification.metrics import score_classifier
from edgecnn.tasks.dead_classes import (
    Tallies,
    Tally,
    dead_classes,
    describe_loss,
    pool_tallies,
    tally_answers,
)
from edgecnn.tasks.gate import CLASS_DROP_ALLOWED, Verdict, agreement_failures, drop_failures
from edgecnn.tasks.statistics import FALSE_ALARMS, paired_drop_interval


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
    before = np.stack([outputs[0] for outputs in reference])
    after = np.stack([outputs[0] for outputs in candidate])
    answers = zip(samples.photos, before.argmax(axis=1), after.argmax(axis=1), strict=True)
    held_out = tally_answers(
        (photo.label, samples.classes[old], samples.classes[new]) for photo, old, new in answers
    )
    overall = sum(held_out.values(), Tally())
    drop = (overall.lost - overall.gained) / overall.total
    interval = paired_drop_interval(overall.lost, overall.gained, overall.total)
    changed = int((before.argmax(axis=1) != after.argmax(axis=1)).sum())

    failures = drop_failures(drop, interval, max_drop)
    failures += agreement_failures(changed, overall.total, max_drop, "photos")
    failures += _class_failures(held_out, training or {}, max_drop)
    return Verdict(
        reference=score_classifier([top_classes(outputs) for outputs in reference], samples),
        candidate=score_classifier([top_classes(outputs) for outputs in candidate], samples),
        max_drop=max_drop,
        drop=drop,
        drop_interval=interval,
        agreement=1 - changed / overall.total,
        divergence=_kl_divergence(before, after),
        failures=tuple(failures),
    )


def _class_failures(held_out: Tallies, training: Tallies, max_drop: float) -> list[str]:
    """Check each class, since a rare one can vanish without moving the overall accuracy."""
    pooled = pool_tallies(held_out, training)
    allowed = CLASS_DROP_ALLOWED + max_drop / 100
    # Bonferroni's correction, since every class is one more chance of a false alarm.
    confidence = 1 - FALSE_ALARMS / len(pooled)
    failures = {
        label: describe_loss(label, tally, "photo")
        for label, tally in dead_classes(held_out, training, max_drop).items()
    }
    for label, tally in (*pooled.items(), *held_out.items()):
        drop = (tally.before - tally.after) / tally.total
        least_drop, _ = paired_drop_interval(tally.lost, tally.gained, tally.total, confidence)
        if drop > allowed and least_drop > 0:
            failures[label] = f"{label!r} loses {100 * drop:.0f} points of recall"
    return list(failures.values())


def _kl_divergence(before: Probabilities, after: Probabilities) -> float:
    log_ratio = np.log(np.maximum(before, 1e-9) / np.maximum(after, 1e-9))
    return max(0.0, float((before * log_ratio).sum(axis=1).mean()))
