"""Out-of-distribution detection: how far a photo's features lie from those of every class.

This is Mahalanobis++ (Müller and Hein 2025): on L2-normalised features, each class has a mean and
all share one covariance. It needs no example of anything unfamiliar.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from edgecnn.data.samples import Indices
from edgecnn.tasks.tolerance import lower_limit

Floats = NDArray[np.float64]

# The covariance has this many principal directions, and one variance for all the rest. With 32 or
# more, plain surfaces pass for the background of any photo.
DIRECTIONS = 8
FAMILIAR_SHARE = 0.95  # of a model's own photos

_FAMILIAR_SHARE_OF_A_CLASS = 0.75
_PHOTOS_PER_DIRECTION = 4


@dataclass(frozen=True)
class ClassGaussians:
    """The squared Mahalanobis distance to the nearest class, in the form that a model file takes.

    With c = features - centre, it is |c|² - |directions c|² - max(class_rows c + class_biases).
    """

    centre: Floats  # (features,)
    directions: Floats  # (directions, features)
    class_rows: Floats  # (classes, features)
    class_biases: Floats  # (classes,)

    @classmethod
    def fit(cls, features: Floats, targets: Indices) -> Self:
        """Fit to the training photos' (photos, features) and their classes."""
        centre = features.mean(axis=0)
        classes, rows = np.unique(targets, return_inverse=True)
        means = np.stack([features[targets == each].mean(axis=0) for each in classes]) - centre
        residuals = features - centre - means[rows]
        spare = min(len(features) - len(classes), len(centre))
        count = max(1, min(DIRECTIONS, spare // _PHOTOS_PER_DIRECTION))
        _, spreads, axes = randomized_svd(residuals, count, random_state=0)
        rest = (np.sum(residuals**2) - np.sum(spreads**2)) / max(1, len(centre) - count)
        # In units of the remaining variance, the precision matrix is I - directionsᵀ directions.
        discounts = (1 - rest / np.maximum(spreads**2, 1e-12)).clip(0, 1)
        directions = np.sqrt(discounts)[:, np.newaxis] * axes
        weighted_means = means - means @ directions.T @ directions
        return cls(centre, directions, 2 * weighted_means, -np.sum(weighted_means * means, axis=1))


def normalised(stages: list[Floats]) -> Floats:
    """Join the (photos, channels) features of several stages, each scaled to unit length."""
    lengths = (np.linalg.norm(stage, axis=1, keepdims=True).clip(1e-6) for stage in stages)
    return np.hstack([stage / length for stage, length in zip(stages, lengths, strict=True)])


def choose_max_distance(distances: Floats, targets: Indices, groups: int) -> float:
    """Return the distance within which a photo is familiar, from the validation photos'."""
    # A rare and varied class could otherwise take all the rejections.
    of_each_class = (
        np.quantile(distances[targets == each], _FAMILIAR_SHARE_OF_A_CLASS)
        for each in np.unique(targets)
    )
    return float(max(-lower_limit(-distances, groups, FAMILIAR_SHARE), *of_each_class))
