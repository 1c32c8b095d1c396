"""Fit a search into its minutes. With enough of them, no choice depends on the clock."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from edgecnn.runs.searches import Candidate

# Successive halving: after this fraction of their epochs, this many finalists go on.
ROUNDS = ((1 / 8, 2), (3 / 8, 1))
# The fraction of its epochs that a finalist trains for, by its final place.
_EPOCHS_BY_PLACE = (1, ROUNDS[1][0], ROUNDS[0][0], ROUNDS[0][0])
# A finalist is given up if the others would otherwise get under this fraction of their epochs.
_MIN_EPOCH_FRACTION = 0.5

# Per photo, in units of the time that its features take.
_TRAINING_COST = 1.6
_FINISHING_COST = 3

_START_SECONDS = 12
_EXPORT_SECONDS = 60
_PRUNING_SECONDS = 45
_SCRATCH_SECONDS_PER_PIXEL = 7e-7


@dataclass(frozen=True)
class TimeBudget:
    """A search's clock, in seconds. It starts when it is made."""

    allowed: float
    earlier: float = 0  # spent before the search was resumed
    _start: float = field(default_factory=time.monotonic)

    @property
    def spent(self) -> float:
        return self.earlier + time.monotonic() - self._start

    @property
    def left(self) -> float:
        return self.allowed - self.spent

    def past(self, fraction: float) -> bool:
        """Say whether more than this fraction of the time has been spent."""
        return self.spent > fraction * self.allowed


def finishing_seconds(candidate: Candidate, photos: int) -> float:
    """Estimate the time to score, export and benchmark a trained candidate."""
    return _EXPORT_SECONDS + _FINISHING_COST * photos * _seconds_per_photo(candidate)


def plan_epochs(
    finalists: Sequence[Candidate], wanted: Sequence[int], photos: int, seconds: float
) -> list[int]:
    """Return epochs for as many of the finalists as there is time for. The first always has some.

    A choice between models is worth less than training one of them well.
    """
    seconds -= finishing_seconds(finalists[0], photos)
    plans = list(zip(finalists, wanted, strict=True))
    while True:
        setup_seconds = sum(_setup_seconds(finalist) for finalist, _ in plans)
        fraction = min(1, (seconds - setup_seconds) / (_training_seconds(plans, photos) or 1))
        if fraction >= _MIN_EPOCH_FRACTION or len(plans) == 1:
            break
        plans.pop()
    # With no epochs, a pretrained network still has its linear probe.
    return [
        max(math.floor(fraction * epochs), 0 if finalist.shape.pretrained else 1)
        for finalist, epochs in plans
    ]


def _setup_seconds(finalist: Candidate) -> float:
    needs_pruning = finalist.shape.pretrained and finalist.shape.width < 1
    return 2 * _START_SECONDS + (_PRUNING_SECONDS if needs_pruning else 0)


def _training_seconds(plans: Sequence[tuple[Candidate, int]], photos: int) -> float:
    """Estimate the time for all the rounds, supposing that the slowest finalist wins."""
    durations = [
        epochs * photos * _TRAINING_COST * _seconds_per_photo(finalist)
        for finalist, epochs in plans
    ]
    durations.sort(reverse=True)
    return sum(
        seconds * fraction for seconds, fraction in zip(durations, _EPOCHS_BY_PLACE, strict=False)
    )


def _seconds_per_photo(candidate: Candidate) -> float:
    return candidate.seconds_per_photo or _SCRATCH_SECONDS_PER_PIXEL * candidate.shape.size**2
