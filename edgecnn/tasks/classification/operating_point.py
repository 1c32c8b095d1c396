"""Choose a classifier's operating point: an offset for each logit, so that a recall is reached.

The offsets are added before the softmax, so the top class is the decision in any runtime. Each is
an order statistic of its class's validation photos, as in Neyman-Pearson classification (Tong et
al. 2018), which allows for how few they are.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Samples
from edgecnn.tasks.classification.confidence import Probabilities
from edgecnn.tasks.statistics import binomial_cdf

Logits = NDArray[np.float64]  # (photos, classes)

# How sure it must be that the true recall reaches the target.
CONFIDENCE = 0.9

# A threshold stays this far below the photo that set it, for runtimes that round differently.
_SLACK = 0.01
_MOST_ROUNDS = 200


@dataclass(frozen=True)
class RecallTarget:
    """One class's target, and whether its validation photos can vouch for it."""

    label: str
    recall: float
    photos: int
    groups: int  # among those photos. A photo in no group counts as one
    needed: int  # groups, for a promise

    @property
    def is_promised(self) -> bool:
        return self.groups >= self.needed


@dataclass(frozen=True)
class OperatingPoint:
    """The offsets, in the order of the classes, and the targets that they are for."""

    targets: tuple[RecallTarget, ...]
    offsets: tuple[float, ...] | None  # None if no offsets reach all the targets at once


def choose_operating_point(
    probabilities: Probabilities,
    val: Samples,
    target_recall: Mapping[str, float],
    group_of: Mapping[str, str],
) -> OperatingPoint:
    """Find the smallest offsets that reach each target. `group_of` is by the photos' hashes."""
    targets = []
    for label, recall in target_recall.items():
        hashes = [photo.sha256 for photo in val.photos if photo.label == label]
        groups = len({group_of.get(sha256, sha256) for sha256 in hashes})
        targets.append(RecallTarget(label, recall, len(hashes), groups, photos_needed(recall)))

    logits = as_logits(probabilities)
    offsets = np.zeros(len(val.classes))
    # One class's offset takes photos from the others, so they are raised in turn until all hold.
    for _ in range(_MOST_ROUNDS):
        before = offsets.copy()
        for target in targets:
            index = val.classes.index(target.label)
            margins = margins_of(logits + offsets, index)
            is_own = val.targets == index
            threshold = _threshold(margins[is_own], margins[~is_own], target)
            if threshold < _SLACK / 2:
                offsets[index] += _SLACK - threshold
        if np.array_equal(offsets, before):
            return OperatingPoint(tuple(targets), tuple(offsets.round(4).tolist()))
    return OperatingPoint(tuple(targets), None)


def photos_needed(recall: float) -> int:
    """Return the fewest photos, all of them found, that show this recall with `CONFIDENCE`."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(recall))


def apply_offsets(probabilities: Probabilities, offsets: Sequence[float]) -> Probabilities:
    """Return the probabilities that the logits give once the offsets are added."""
    logits = as_logits(probabilities) + offsets
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def as_logits(probabilities: Probabilities) -> Logits:
    return np.asarray(np.log(np.maximum(probabilities, 1e-38), dtype=np.float64))


def margins_of(logits: Logits, index: int) -> NDArray[np.float64]:
    """Return by how much one class leads the best of the others, on each photo."""
    return np.asarray(logits[:, index] - np.delete(logits, index, axis=1).max(axis=1))


def _threshold(
    own: NDArray[np.float64], others: NDArray[np.float64], target: RecallTarget
) -> float:
    """Return the margin from which a photo should count as the target's class."""
    own = np.sort(own)
    if target.is_promised:
        misses = 0
        while binomial_cdf(misses + 1, target.groups, 1 - target.recall) <= 1 - CONFIDENCE:
            misses += 1
        return float(own[misses * len(own) // target.groups])

    # A new photo falls below the lowest of n one time in n + 1. If that is too often, go further.
    share_to_keep = (1 - target.recall) * (target.groups + 1)
    if share_to_keep >= 1:
        return float(own[0])
    # Either the class's lower tail is exponential, or the ROC curve is straight from here on.
    # Both are pessimistic, so the nearer estimate is taken.
    tail = np.median(own) - own[: len(own) // 2]
    by_tail = own[0] + tail.mean() * math.log(share_to_keep) if len(tail) else -math.inf
    below = others[others < own[0]]
    by_roc = np.quantile(below, share_to_keep) if len(below) else own[0]
    return float(max(by_tail, by_roc))
