"""The training stages of a search: linear probes, the teacher, and successive halving.

A finalist is a candidate that has been given epochs to train for. In successive halving, all the
finalists train for a few epochs, and only the better half goes on to the next round.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

from edgecnn.data.samples import Splits
from edgecnn.graph.graph import Graph
from edgecnn.runs.folder import Run
from edgecnn.runs.records import History
from edgecnn.runs.searches import Architecture, Candidate, Search
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.search.candidate_runs import CandidateRuns
from edgecnn.search.latency_proxy import LatencyProxy
from edgecnn.search.ranking import (
    capacity,
    pick_finalists,
    score_with_linear_probe,
    settings_for,
    shortlist,
    val_score,
)
from edgecnn.search.space import SearchSpace, network_of
from edgecnn.search.time_budget import ROUNDS, TimeBudget, finishing_seconds, plan_epochs
from edgecnn.settings import PLACEHOLDERS, ResolvedTraining
from edgecnn.storage import write_record
from edgecnn.text import percent
from edgecnn.trainers.keras_trainer import KerasTrainer, load_teacher
from edgecnn.training.defaults import choose_schedule, choose_teacher
from edgecnn.training.distillation.teacher import Teacher
from edgecnn.training.hardware import find_hardware

logger = logging.getLogger(__name__)

# The fractions of the search's time by which these stages must have ended.
_RANKING_DEADLINE = 0.25
_TEACHER_DEADLINE = 0.5
# A teacher's training and answers, in units of the time that the best candidate's features take.
_TEACHER_COST = 20
_PRUNING_ATTEMPTS = 3
# The fraction of its epochs that a trained network needs to adapt to a slightly smaller input.
_ADAPTATION_EPOCHS = 0.4
_OUTSCORED = "outscored"  # stored in search.json


class SuccessiveHalving:
    """Trains a search's candidates, and keeps search.json up to date.

    Each step is saved as it ends, and is skipped if it is there already, so a search can resume.
    """

    def __init__(
        self,
        run: Run,
        search: Search,
        space: SearchSpace,
        splits: Splits,
        clock: TimeBudget,
    ) -> None:
        self.search = search
        self.runs = CandidateRuns(run, splits, find_hardware())
        self._run = run
        self._space = space
        self._given = space.given
        self._splits = splits
        self._clock = clock
        self._trainers: dict[Architecture, KerasTrainer] = {}

    def save(self, *candidates: Candidate, **changes: Any) -> None:
        """Write search.json with these candidates added or replaced, and the time spent so far."""
        by_shape = {c.shape: c for c in (*self.search.candidates, *candidates)}
        changes |= {"candidates": tuple(by_shape.values()), "seconds": self._clock.spent}
        self.search = replace(self.search, **changes)
        write_record(self._run.search_file, self.search)
        # A trainer holds its network and its features in memory.
        self._trainers = {
            shape: trainer
            for shape, trainer in self._trainers.items()
            if not by_shape[shape].dropped
        }

    def choose_finalists(self) -> None:
        """Rank the candidates, train the teacher, and plan the epochs of the best few."""
        if any(candidate.planned_epochs is not None for candidate in self.search.candidates):
            return
        fitting = _at_largest_size(self.search.candidates)
        for candidate in shortlist(fitting):
            is_late = self.search.ranked and self._clock.past(_RANKING_DEADLINE)
            if not (candidate.head or is_late):
                self._rank(candidate)
        finalists = pick_finalists(self.search.candidates, fitting)
        self._train_teacher(finalists[0])
        self.save(*self._with_planned_epochs(finalists))

    def run_rounds(self) -> None:
        """Train the finalists round by round, until one is left."""
        for finalist in self._remaining():
            self._prune_if_needed(finalist)
        for fraction, places in ROUNDS:
            finalists = self._remaining()
            if len(finalists) <= places:
                continue
            for finalist in finalists:
                epochs = math.ceil(fraction * (finalist.planned_epochs or 0))
                needs_training = finalist.epochs is None or finalist.epochs < epochs
                if needs_training and (finalist is finalists[0] or self._has_time(finalist)):
                    with self._drop_on_failure(finalist, has_rivals=len(self._remaining()) > 1):
                        self._train(finalist, epochs)
            losers = _best_first(self._remaining())[places:]
            self.save(*(replace(loser, dropped=_OUTSCORED) for loser in losers))

    def next_best(self) -> Candidate | None:
        """Return the finalist that is left, or else the best of those that were only outscored."""
        return next(iter(_best_first(self._remaining() or self._outscored())), None)

    def finish_training(self, finalist: Candidate) -> Candidate:
        """Train a finalist for the rest of its epochs, and finish its run."""
        planned = finalist.planned_epochs or 0
        if not self.runs.is_finished(self.runs.run_of(finalist.shape)):
            graph, history = self._train(replace(finalist, dropped=None), planned)
            self._trainer(finalist).finish(graph, history)
        [trained] = [c for c in self.search.candidates if c.shape == finalist.shape]
        _warn_if_hurried(trained.shape, trained.epochs or 0, planned)
        return trained

    def add_smaller_input(self, finalist: Candidate, measured: Candidate) -> None:
        """Add a finalist for one whose real file is too slow: its network, at a smaller size."""
        if not (finalist.p95_ms and measured.p95_ms):
            return
        graph = self.runs.trained_graph(finalist.shape)
        if not graph.of_kind("GlobalAveragePooling2D"):  # its weights are for one size alone
            return
        shape = replace(finalist.shape, size=finalist.shape.size - 1)
        slowdown = measured.p95_ms / finalist.p95_ms
        if smaller := self._space.fit_size(shape, LatencyProxy(graph), slowdown):
            epochs = math.ceil(_ADAPTATION_EPOCHS * (finalist.planned_epochs or 0))
            self._add_finalist(smaller, graph, parent=replace(finalist, planned_epochs=epochs))

    def replace_oversized(self, finalist: Candidate, measured: Candidate) -> None:
        """Drop a finalist whose real file is too large, and put a smaller network in its place.

        The successor leaves room for as many bytes as the first was underestimated by. A runner-up
        is preferred, since it is partly trained. If no network leaves that room, any that is
        estimated to fit is tried, so the search gives up only when none is left.
        """
        budget = self.search.budget
        assert budget.max_bytes is not None
        with_room = budget.max_bytes - max(0, measured.bytes - finalist.bytes)
        spent = [c for c in self.search.candidates if c.planned_epochs is not None or c.dropped]
        excluded = frozenset(network_of(candidate.shape) for candidate in spent)
        runners_up = [c for c in _best_first(self._outscored()) if c.shape != finalist.shape]

        for max_bytes in (with_room, budget.max_bytes):
            self._space = replace(
                self._space, budget=replace(budget, max_bytes=max_bytes), excluded=excluded
            )
            if fitting := [c for c in runners_up if c.bytes <= max_bytes]:
                self.save(measured, replace(fitting[0], dropped=None))
                return
            if fitting := self._space.find_similar(finalist.shape):
                best = max(fitting, key=lambda candidate: capacity(candidate.shape))
                best = replace(best, seconds_per_photo=finalist.seconds_per_photo)
                [successor] = self._with_planned_epochs([best])
                self.save(measured, successor)
                self._prune_if_needed(successor)
                return
        self.save(measured)

    def _remaining(self) -> list[Candidate]:
        return [c for c in self.search.candidates if c.planned_epochs is not None and not c.dropped]

    def _outscored(self) -> list[Candidate]:
        return [c for c in self.search.candidates if c.dropped == _OUTSCORED]

    def _has_time(self, finalist: Candidate) -> bool:
        return self._clock.left > finishing_seconds(finalist, len(self._splits.train))

    @contextmanager
    def _drop_on_failure(self, candidate: Candidate, *, has_rivals: bool) -> Iterator[None]:
        """Let weights that do not download, or a loss that diverges, cost only that candidate."""
        try:
            yield
        except (InputError, MachineError) as error:
            if not has_rivals:
                raise
            logger.warning(f"Going on without {candidate.shape}. {error}")
            self.save(replace(candidate, dropped="failed"))

    def _rank(self, candidate: Candidate) -> None:
        with self._drop_on_failure(candidate, has_rivals=bool(self.search.ranked)):
            scored = score_with_linear_probe(candidate, self._given, self._splits)
            self.save(scored)
            assert scored.head
            logger.info(
                f"Linear probe: {scored.shape!s:<48} "
                f"val accuracy {percent(scored.head.accuracy)}  Brier {scored.head.brier:.3f}"
            )

    def _with_planned_epochs(self, finalists: Sequence[Candidate]) -> list[Candidate]:
        """Return as many of the finalists as there is time for, each with its epochs."""
        wanted = [self._settings(finalist.shape).epochs for finalist in finalists]
        planned = plan_epochs(finalists, wanted, len(self._splits.train), self._clock.left)
        _warn_if_hurried(finalists[0].shape, planned[0], wanted[0])
        return [
            replace(finalist, planned_epochs=epochs)
            for finalist, epochs in zip(finalists, planned, strict=False)
        ]

    def _prune_if_needed(self, finalist: Candidate) -> None:
        """Prune a pretrained finalist to its width, and check the result against the budget.

        Which channels go depends on the photos, so the first estimates may have been too low.
        """
        shape = finalist.shape
        if not shape.pretrained or shape.width == 1 or self.runs.run_of(shape).start_file.exists():
            return
        max_bytes = self._space.budget.max_bytes
        for _ in range(_PRUNING_ATTEMPTS):
            logger.info(f"Pruning {shape}.")
            graph = self.runs.initial_graph(settings_for(shape, self._given).resolve(PLACEHOLDERS))
            fitted = self._space.fit_size(shape, LatencyProxy(graph))
            pruned_bytes = self._space.tried[shape].bytes
            if not max_bytes or pruned_bytes <= max_bytes or "width" in self._given.given():
                break
            # The number of weights goes as the square of the width.
            width = round(0.95 * shape.width * math.sqrt(max_bytes / pruned_bytes), 2)
            shape = replace(shape, width=max(width, 0.01))
        if fitted:
            self._add_finalist(fitted, graph, parent=finalist)
        fits_as_planned = fitted and fitted.shape == finalist.shape
        if not fits_as_planned and self._remaining() != [finalist]:
            pruned = self._space.tried[finalist.shape]
            self.save(replace(pruned, head=finalist.head, dropped="over the budget once pruned"))

    def _add_finalist(self, candidate: Candidate, graph: Graph, parent: Candidate) -> None:
        """Make the candidate a finalist that starts from `graph`, with its parent's epochs."""
        self.runs.save_start(candidate.shape, graph)
        finalist = replace(
            candidate,
            head=parent.head if candidate.shape == parent.shape else None,
            seconds_per_photo=parent.seconds_per_photo,
            planned_epochs=parent.planned_epochs,
        )
        self.save(finalist)

    def _train(self, finalist: Candidate, last_epoch: int) -> tuple[Graph, History]:
        def should_start(epoch: int) -> bool:
            self.save()  # the time spent, in case of a kill
            return epoch <= last_epoch and self._has_time(finalist)

        logger.info(
            f"Training {finalist.shape}, to epoch {last_epoch} of {finalist.planned_epochs}."
        )
        self.save(finalist)
        graph, history = self._trainer(finalist).train(should_start)
        score = val_score(history.kept.metrics)
        self.save(replace(finalist, epochs=history.epochs[-1].number, tuned=score))
        return graph, history

    def _train_teacher(self, best: Candidate) -> None:
        """Train a teacher if there is time, and record it if it beats the best linear probe."""

        def should_start(_epoch: int) -> bool:
            self.save()
            return not self._clock.past(_TEACHER_DEADLINE)

        given = self._given
        if given.teacher or given.weights or given.epochs == 0 or not best.head:
            return
        run = self._run.teacher
        train = self._splits.train
        seconds = _TEACHER_COST * len(train) * (best.seconds_per_photo or 0)
        is_late = self._clock.spent + seconds > _TEACHER_DEADLINE * self._clock.allowed
        if is_late and not run.exists():
            return
        shape = Architecture(pretrained=True, **choose_teacher(train.cache.preprocessing.width))
        if not self.runs.is_finished(run):
            logger.info(f"Training a teacher: {shape}.")
            settings = choose_schedule(settings_for(shape, given), len(train))
            trainer = self.runs.trainer(run, settings, teacher=None)
            trainer.finish(*trainer.train(should_start))
        score = val_score(run.history().kept.metrics)
        if score.brier < best.head.brier:
            self.save(teacher=shape, teacher_standing=score)

    @property
    def _teacher_run(self) -> Run | None:
        if self._given.teacher:
            return Run(self._given.teacher)
        return self._run.teacher if self.search.teacher else None

    @cached_property
    def _teacher(self) -> Teacher | None:
        return load_teacher(self._teacher_run, self._splits.train) if self._teacher_run else None

    def _settings(self, shape: Architecture) -> ResolvedTraining:
        settings = settings_for(shape, self._given)
        if self._teacher_run:
            settings = settings.over({"teacher": self._teacher_run.path})
        return choose_schedule(settings, len(self._splits.train))

    def _trainer(self, finalist: Candidate) -> KerasTrainer:
        shape = finalist.shape
        if shape not in self._trainers:
            settings = self._settings(shape).model_copy(update={"epochs": finalist.planned_epochs})
            run = self.runs.run_of(shape)
            self._trainers[shape] = self.runs.trainer(run, settings, self._teacher)
        return self._trainers[shape]


def _at_largest_size(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return each network that fits once, at the largest input size that does."""
    fitting = [c for c in candidates if c.fits and not c.dropped]
    fitting.sort(key=lambda c: c.shape.size)
    return list({network_of(c.shape): c for c in fitting}.values())


def _best_first(finalists: Sequence[Candidate]) -> list[Candidate]:
    return sorted(finalists, key=lambda c: c.tuned.brier if c.tuned else math.inf)


def _warn_if_hurried(shape: Architecture, epochs: int, wanted: int) -> None:
    if epochs < wanted:
        logger.warning(
            f"The time allows {epochs} of the {wanted} epochs that {shape} should have. "
            "A longer --time would make it more accurate."
        )
