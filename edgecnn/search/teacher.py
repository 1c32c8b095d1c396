"""Train the teacher that a search's finalists distil from."""

import logging
import math
from collections.abc import Callable

from edgecnn.runs.searches import DEFAULT_MINUTES, Architecture, Candidate, ValScore
from edgecnn.search.candidate_runs import CandidateRuns
from edgecnn.search.time_budget import Pacer, TimeBudget, epochs_in, train_on_time
from edgecnn.settings import TrainSettings
from edgecnn.training.defaults import choose_schedule, choose_teacher

logger = logging.getLogger(__name__)

# Of the time that is left for training, the most that the teacher may have.
_SHARE = 0.25
# With less time than this for all the training, the student needs every second.
_FEWEST_SECONDS = 150


def train_teacher(
    runs: CandidateRuns,
    settings: TrainSettings,
    best: Candidate,
    clock: TimeBudget,
    save_clock: Callable[[], None],
) -> tuple[Architecture, ValScore] | None:
    """Train the default model, unless it is there already or there is no time for it.

    `settings` are the user's, over those that the validation photos chose. `best` is the candidate
    with the best linear probe, whose speed tells what the teacher's will be.
    """
    run = runs.parent.teacher
    photos = runs.parent.manifest().training_photos
    seconds = clock.left_to_train(best, photos)
    if seconds < _FEWEST_SECONDS and not run.exists():
        return None
    shape = Architecture(pretrained=True, **choose_teacher(runs.parent.record().settings.size))
    if not runs.is_finished(run):
        logger.info(f"Training a teacher: {shape}.")
        resolved = choose_schedule(shape.fixed_in(settings), photos)
        most = resolved.epochs
        if settings.epochs is None:  # a longer search is worth a better teacher
            most = math.ceil(most * max(1, clock.allowed / 60 / DEFAULT_MINUTES))
        guess = epochs_in(_SHARE * seconds * best.shape.size / shape.size, best, photos)
        deadline = clock.spent + _SHARE * seconds
        pacer = Pacer(max(0, min(most, guess)), most, lambda: deadline - clock.spent)
        trainer = runs.trainer(run, resolved, teacher=None)
        trainer.finish(*train_on_time(trainer.train, pacer, before_epoch=save_clock))
    return shape, ValScore.of(run.history().kept.metrics)
