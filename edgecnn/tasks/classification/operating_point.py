"""Choose a classifier's operating point: an offset for each logit, so that a recall is reached.

The offsets are added before the softmax, so the top class is the decision in any runtime. Each is
an order statistic of its class's validation photos, as in Neyman-Pearson classification (Tong et
al. 2018), which allows for how few they are.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Samples
from edgecnn.tasks.classification.confidence import Probabilities
from edgecnn.tasks.classification.tolerance import lower_limit, photos_needed, tail_left_out

Logits = NDArray[np.float64]  # (photos, classes)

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
    limit = lower_limit(own, target.groups, target.recall)
    if target.is_promised:
        return limit
    # A second estimate takes the ROC curve to be straight beyond the class's lowest photo.
    # Both are pessimistic, so the nearer one is taken.
    below = others[others < own.min()]
    left_out = tail_left_out(target.groups, target.recall)
    return max(limit, float(np.quantile(below, left_out) if len(below) else own.min()))
