"""Confidence intervals, in plain Python, since benchmarks also run on boards without SciPy."""

import math
from statistics import NormalDist

FALSE_ALARMS = 0.10  # two-sided, and shared among the classes


def wilson_interval(right: int, total: int, confidence: float = 0.95) -> tuple[float, float]:
    """Return Wilson's score interval for a proportion."""
    z = _z(confidence)
    centre = (right + z * z / 2) / (total + z * z)
    half = z * math.sqrt(right * (total - right) / total + z * z / 4) / (total + z * z)
    return max(0.0, centre - half), min(1.0, centre + half)


def paired_drop_interval(
    lost: int, gained: int, total: int, confidence: float = 0.90
) -> tuple[float, float]:
    """Return Agresti and Min's interval for a drop in accuracy on the same photos.

    `lost` photos turned wrong, and `gained` turned right. It is Wald's interval, with half a photo
    added to each cell of the 2×2 table.
    """
    count = total + 2
    drop = (lost - gained) / count
    half = _z(confidence) * math.sqrt(lost + gained + 1 - (lost - gained) ** 2 / count) / count
    return max(-1.0, drop - half), min(1.0, drop + half)


def binomial_cdf(successes: int, trials: int, rate: float) -> float:
    """Return the chance of at most so many successes. `rate` must be below 1."""
    if not rate:
        return 1.0
    log_all = math.lgamma(trials + 1)
    return sum(
        math.exp(
            log_all
            - math.lgamma(count + 1)
            - math.lgamma(trials - count + 1)
            + count * math.log(rate)
            + (trials - count) * math.log1p(-rate)
        )
        for count in range(successes + 1)
    )


def normal_interval(value: float, deviation: float, confidence: float) -> tuple[float, float]:
    """Return the interval around a normal estimate that has this standard deviation."""
    half = _z(confidence) * deviation
    return value - half, value + half


def _z(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)
