"""Fit a search into its minutes. With enough of them, no choice depends on the clock."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from edgecnn.runs.searches import Candidate

# Successive halving: after this share of its epochs, this many finalists go on.
ROUNDS = ((1 / 8, 2), (3 / 8, 1))

# In units of the time that one photo's features take.
_TRAINING_COST, _FINISHING_COST = 1.6, 3
_START_SECONDS, _EXPORT_SECONDS, _PRUNING_SECONDS = 12, 60, 45
_SCRATCH_SECONDS_PER_PIXEL = 7e-7


@dataclass(frozen=True)
class TimeBudget:
    allowed: float  # seconds
    earlier: float = 0  # spent before this process
    _start: float = field(default_factory=time.monotonic)

    @property
    def spent(self) -> float:
        return self.earlier + time.monotonic() - self._start

    @property
    def left(self) -> float:
        return self.allowed - self.spent

    def past(self, share: float) -> bool:
        return self.spent > share * self.allowed


def finishing_seconds(candidate: Candidate, photos: int) -> float:
    """To score, export and benchmark it."""
    return _EXPORT_SECONDS + _FINISHING_COST * photos * _per_photo(candidate)


def affordable(
    finalists: Sequence[Candidate], wanted: Sequence[int], photos: int, seconds: float
) -> list[int]:
    """Epochs for as many of the finalists as there is time for. The first always has a place.

    A choice between models is worth less than training one of them well.
    """
    seconds -= finishing_seconds(finalists[0], photos)
    for count in range(len(finalists), 0, -1):
        fixed = sum(
            2 * _START_SECONDS + _PRUNING_SECONDS * (c.shape.pretrained and c.shape.width < 1)
            for c in finalists[:count]
        )
        courses = sorted(
            (
                epochs * photos * _TRAINING_COST * _per_photo(c)
                for c, epochs in zip(finalists[:count], wanted, strict=False)
            ),
            reverse=True,
        )
        shares = (1, *(share for share, _ in ROUNDS[::-1]), ROUNDS[0][0])
        learning = sum(course * share for course, share in zip(courses, shares, strict=False))
        scale = min(1, (seconds - fixed) / (learning or 1))
        if scale >= 0.5 or count == 1:
            break
    return [
        max(math.floor(scale * epochs), 0 if c.shape.pretrained else 1)
        for c, epochs in zip(finalists[:count], wanted, strict=False)
    ]


def _per_photo(candidate: Candidate) -> float:
    return candidate.seconds_per_photo or _SCRATCH_SECONDS_PER_PIXEL * candidate.shape.size**2
