"""Share a search's minutes between its stages, and fit a training schedule into its share."""

import itertools
import logging
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from edgecnn.runs.records import History
from edgecnn.runs.searches import Candidate
from edgecnn.runtime.text import counted

logger = logging.getLogger(__name__)

Model = TypeVar("Model")

# Past this, a small data set has nothing more to teach, and the search ends early.
_MOST_EPOCHS_PER_MINUTE = 30
# Export and bench are given a share of the time, within these seconds. It covers QAT, and a second
# attempt after a file that is too slow.
_FINISHING_SHARE = 0.2
_FINISHING_SECONDS = (60, 360)

# For each photo, in units of the time that its features take.
_TRAINING_COST = 2.5
_SCORING_COST = 3
_SCRATCH_SECONDS_PER_PIXEL = 7e-7

_FEWEST_EPOCHS_TO_TIME = 3
_MOST_EPOCHS_TO_TIME = 5
# The first epoch includes the time to trace the model, which only a long one can hide.
_LONG_EPOCH_SECONDS = 40
# A schedule is planned to end this much early, so that ordinary noise does not change it again.
_SLACK = 0.05
# It is lengthened only if there is time for this many times its remaining epochs.
_WORTH_LENGTHENING = 1.2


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

    @property
    def most_epochs(self) -> int:
        return math.ceil(_MOST_EPOCHS_PER_MINUTE * self.allowed / 60)

    def past(self, fraction: float) -> bool:
        """Say whether more than this fraction of the time has been spent."""
        return self.spent > fraction * self.allowed

    def left_to_train(self, candidate: Candidate, photos: int, *, is_retry: bool = False) -> float:
        """Return the seconds that are left, less those to score, export and benchmark a model.

        The first attempt also keeps some for a retry.
        """
        least, most = _FINISHING_SECONDS
        finishing = min(most, _FINISHING_SHARE * self.allowed) / (2 if is_retry else 1)
        scoring = _SCORING_COST * photos * _seconds_per_photo(candidate)
        return self.left - max(least, finishing) - scoring


def epochs_in(seconds: float, candidate: Candidate, photos: int) -> int:
    """Guess how many epochs fit into some time. A `Pacer` corrects this once they are under way."""
    return math.floor(seconds / (_TRAINING_COST * photos * _seconds_per_photo(candidate)))


@dataclass
class Pacer:
    """Keeps the number of epochs to what the time allows, so that the schedule ends on time.

    A cosine schedule that is cut off leaves a worse model than a shorter one that is completed.
    """

    epochs: int
    most_epochs: int
    seconds_left: Callable[[], float]
    _marks: list[float] = field(default_factory=list)  # the seconds left before each recent epoch

    def allows(self, epoch: int) -> bool:
        """Say whether to start this epoch as planned. If not, `epochs` has been changed."""
        left = self.seconds_left()
        done = epoch - 1
        self._marks = [*self._marks[-_MOST_EPOCHS_TO_TIME:], left]
        durations = [before - after for before, after in itertools.pairwise(self._marks)]
        if left <= 0:
            possible = 0.0
        elif len(durations) < _FEWEST_EPOCHS_TO_TIME and sum(durations) < _LONG_EPOCH_SECONDS:
            return True
        else:
            possible = left / max(statistics.median_low(durations), 1e-3)
        remaining = self.epochs - done
        # Late in a schedule, more epochs would raise the learning rate again.
        is_early = done < self.epochs / 2 or done <= _FEWEST_EPOCHS_TO_TIME + 1
        may_grow = is_early and possible > _WORTH_LENGTHENING * remaining + 1
        planned = min(self.most_epochs, done + math.floor((1 - _SLACK) * possible + 0.5))
        if (possible < remaining - 0.5 or may_grow) and planned != self.epochs:
            logger.info(
                f"The time allows {counted(planned, 'epoch')} in all, and not {self.epochs}."
            )
            self.epochs = planned
            self._marks = []
            return False
        return True


def train_on_time(
    train: Callable[[int, Callable[[int], bool]], tuple[Model, History]],
    pacer: Pacer,
    before_epoch: Callable[[], None],
    fraction: float = 1,
) -> tuple[Model, History]:
    """Train for this fraction of the pacer's epochs, however it changes their number.

    `train` takes the schedule's length and a test of each epoch, and resumes where it was paused.
    """

    def last_epoch() -> int:
        return math.ceil(fraction * pacer.epochs)

    def may_start(epoch: int) -> bool:
        before_epoch()
        return epoch <= last_epoch() and pacer.allows(epoch)

    while True:
        model, history = train(pacer.epochs, may_start)
        if history.epochs[-1].number >= last_epoch():
            return model, history


def _seconds_per_photo(candidate: Candidate) -> float:
    return candidate.seconds_per_photo or _SCRATCH_SECONDS_PER_PIXEL * candidate.shape.size**2
