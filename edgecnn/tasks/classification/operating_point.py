"""Choose a classifier's operating point: an offset for each logit, so that a recall is reached.

The offsets are added before the softmax, so the top class is the decision in any runtime. Each is
an order statistic of its class's validation photos, as in Neyman-Pearson classification (Tong et
al. 2018), which allows for how few they are.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Samples
from edgecnn.tasks.classification.confidence import Probabilities
from edgecnn.tasks.recall_targets import SLACK, OperatingPoint, RecallTarget
from edgecnn.tasks.tolerance import lower_limit, tail_left_out

Logits = NDArray[np.float64]  # (photos, classes)

_MOST_ROUNDS = 200


def choose_operating_point(
    probabilities: Probabilities,
    val: Samples,
    target_recall: Mapping[str, float],
    group_of: Mapping[str, str],
) -> OperatingPoint:
    """Find the smallest offsets that reach each target. `group_of` is by the photos' hashes."""
    targets = tuple(RecallTarget.of(*pair, val, group_of) for pair in target_recall.items())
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
            if threshold < SLACK / 2:
                offsets[index] += SLACK - threshold
        if np.array_equal(offsets, before):
            return OperatingPoint(targets, tuple(offsets.round(4).tolist()))
    return OperatingPoint(targets, None)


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
