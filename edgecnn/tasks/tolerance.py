"""Tolerance limits: a value that a given share of new photos' scores will stay above.

They are order statistics of the validation photos' scores (Wilks 1941), so they assume no
distribution unless the photos are too few. The photos of one group count as one.
"""

import math

import numpy as np
from numpy.typing import NDArray

from edgecnn.tasks.statistics import binomial_cdf

# How sure it must be that the true share is reached.
CONFIDENCE = 0.9

# Too few photos give only an estimate, which aims for this part of the misses that are allowed.
# Aiming for all of them falls two points short of 95% on average, if the scores are skewed.
_MARGIN = 0.5


def photos_needed(share: float) -> int:
    """Return the fewest photos, all above a limit, that show this share with `CONFIDENCE`."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(share))


def lower_limit(scores: NDArray[np.float64], groups: int, share: float) -> float:
    """Return the highest limit that `share` of new scores should reach."""
    scores = np.sort(scores)
    if groups >= photos_needed(share):
        misses = 0
        while binomial_cdf(misses + 1, groups, 1 - share) <= 1 - CONFIDENCE:
            misses += 1
        return float(scores[misses * len(scores) // groups])
    if len(scores) == 1:
        return -math.inf
    # The tail beyond the lowest score is taken to be exponential.
    tail = np.median(scores) - scores[: len(scores) // 2]
    return float(scores[0] + tail.mean() * math.log(tail_left_out(groups, share)))


def tail_left_out(groups: int, share: float) -> float:
    """Return how much of the tail beyond the lowest score may be missed, from 0 to 1."""
    # A new photo falls below the lowest of n one time in n + 1.
    return min(1.0, _MARGIN * (1 - share) * (groups + 1))
