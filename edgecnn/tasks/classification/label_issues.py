"""Find the photos whose label is a likelier fault than the model's answer.

Every model makes a few confident mistakes, so confidence alone accuses right labels. A photo is
suspected only if the model knows its class, and its mistake is far outside that class's usual ones.
"""

from collections.abc import Mapping
from statistics import NormalDist, fmean

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Indices
from edgecnn.tasks.classification.confidence import Probabilities
from edgecnn.tasks.named_metrics import WEAK_RECALL

_FALSE_DISCOVERY_RATE = 0.05
_MOST_SUPPORT = 0.15  # for the photo's own label, as a share of the answer's score
_MAD_TO_DEVIATION = 1.4826


def unchecked_classes(recalls: Mapping[str, float | None]) -> tuple[str, ...]:
    """Return the classes that a model knows too poorly to doubt their labels.

    `recalls` are on held-out photos. A model whose mean recall is weak may doubt no label.
    """
    measured = [recall for recall in recalls.values() if recall is not None]
    if not measured or fmean(measured) < WEAK_RECALL:
        return tuple(recalls)
    return tuple(label for label, recall in recalls.items() if (recall or 0) < WEAK_RECALL)


def outlying_mistakes(probabilities: Probabilities, targets: Indices) -> Indices:
    """Return the rows whose label has far less support than its class's other photos have.

    The scores must be calibrated, and are best from a model that never saw the photos.
    """
    margins = _margins(probabilities, targets)
    cdf = NormalDist().cdf
    p_values = np.array([cdf(z) for z in _robust_z_scores(margins, targets).tolist()])
    # Benjamini and Hochberg's procedure, since more photos bring more extremes by chance.
    ranked = np.sort(p_values)
    limits = _FALSE_DISCOVERY_RATE * np.arange(1, len(ranked) + 1) / len(ranked)
    cutoff = ranked[ranked <= limits].max(initial=-1)
    return np.flatnonzero((p_values <= cutoff) & (margins <= np.log(_MOST_SUPPORT)))


def _margins(probabilities: Probabilities, targets: Indices) -> NDArray[np.float64]:
    """Return the log odds of each photo's label against the best other class."""
    logs = np.log(np.maximum(probabilities, 1e-38), dtype=np.float64)
    is_label = targets[:, np.newaxis] == np.arange(logs.shape[1])
    return np.asarray(logs[is_label] - np.where(is_label, -np.inf, logs).max(axis=1))


def _robust_z_scores(margins: NDArray[np.float64], targets: Indices) -> NDArray[np.float64]:
    """Standardise each class by its median and MAD, which a few wrong labels hardly move."""
    offsets = np.zeros_like(margins)
    spreads = np.zeros_like(margins)
    for target in np.unique(targets):
        in_class = targets == target
        offsets[in_class] = margins[in_class] - np.median(margins[in_class])
        spreads[in_class] = np.median(np.abs(offsets[in_class]))
    # A small class can have a narrow spread by luck, and saturated scores have none.
    least = max(float(np.median(np.abs(offsets))), 1e-6)
    return offsets / (_MAD_TO_DEVIATION * np.maximum(spreads, least))
