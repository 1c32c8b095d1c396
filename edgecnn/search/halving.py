"""The training stages of a budget search: ranking, the teacher, and successive halving."""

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
from edgecnn.runs.searches import Architecture, Candidate, Search, ValScore
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.search.candidate_runs import CandidateRuns
from edgecnn.search.latency_proxy import LatencyProxy
from edgecnn.search.ranking import finalists, ranked, settings_for, standing, worth_ranking
from edgecnn.search.space import SearchSpace
from edgecnn.search.time_budget import ROUNDS, TimeBudget, affordable, finishing_seconds
from edgecnn.settings import PLACEHOLDERS, ResolvedTraining
from edgecnn.storage import write_record
from edgecnn.text import percent
from edgecnn.trainers.keras_trainer import KerasTrainer, load_teacher
from edgecnn.training.defaults import choose_schedule, choose_teacher
from edgecnn.training.distillation.teacher import Teacher
from edgecnn.training.hardware import find_hardware

logger = logging.getLogger(__name__)

# Shares of the search's time, by which a stage must have ended.
_RANKED_BY, _TAUGHT_BY = 0.25, 0.5
# A teacher's training and answers, in units of the time that the best candidate's features take.
_TEACHER_COST = 20
_PRUNING_ATTEMPTS = 3
# Of its epochs, for a trained network to get used to a slightly smaller picture.
_SETTLING_SHARE = 0.4
_OUTSCORED = "outscored"


class SuccessiveHalving:
    """Each step is written to search.json, and is skipped if it is there already."""

    def __init__(
        self,
        run: Run,
        search: Search,
        space: SearchSpace,
        splits: Splits,
        clock: TimeBudget,
    ) -> None:
        self.search, self._run, self._space, self._clock = search, run, space, clock
        self._given = space.given
        self._training = splits.train
        self._val = splits.val
        self.entrants = CandidateRuns(run, splits, find_hardware())
        self._students: dict[Architecture, KerasTrainer] = {}

    def note(self, *candidates: Candidate, **changes: Any) -> None:
        known = {c.shape: c for c in (*self.search.candidates, *candidates)}
        changes |= {"candidates": tuple(known.values()), "seconds": self._clock.spent}
        self.search = replace(self.search, **changes)
        write_record(self._run.search_file, self.search)
        self._students = {s: own for s, own in self._students.items() if not known[s].dropped}

    def choose_finalists(self) -> None:
        if any(candidate.planned_epochs is not None for candidate in self.search.candidates):
            return
        fitting = _largest_sizes(self.search.candidates)
        for candidate in worth_ranking(fitting):
            has_one = bool(self.search.ranked)
            if not (candidate.head or (has_one and self._clock.past(_RANKED_BY))):
                with self._dropping_on_failure(candidate, others=has_one):
                    self.note(
                        candidate := ranked(candidate, self._given, self._training, self._val)
                    )
                    _tell(candidate)
        chosen = finalists(self.search.candidates, fitting)
        self._train_teacher(chosen[0])
        wanted = [self._schedule(c.shape).epochs for c in chosen]
        epochs = affordable(chosen, wanted, len(self._training), self._clock.left)
        _warn_if_hurried(chosen[0].shape, epochs[0], wanted[0])
        self.note(*(replace(c, planned_epochs=n) for c, n in zip(chosen, epochs, strict=False)))

    def halve(self) -> None:
        for candidate in self._alive():
            if candidate.shape.pretrained and candidate.shape.width < 1:
                self._prune(candidate)
        for share, places in ROUNDS:
            if len(alive := self._alive()) <= places:
                continue
            for candidate in alive:
                epochs = math.ceil(share * (candidate.planned_epochs or 0))
                in_time = candidate is alive[0] or self._has_time(candidate)
                if (candidate.epochs is None or candidate.epochs < epochs) and in_time:
                    with self._dropping_on_failure(candidate, others=len(self._alive()) > 1):
                        self._train(candidate, epochs)
            self.note(*(replace(c, dropped=_OUTSCORED) for c in _by_merit(self._alive())[places:]))

    def next_best(self) -> Candidate | None:
        """The one still in the running, or else the best that only lost to it."""
        beaten = [c for c in self.search.candidates if c.dropped == _OUTSCORED]
        return next(iter(_by_merit(self._alive() or beaten)), None)

    def trained_out(self, candidate: Candidate) -> Candidate:
        planned, run = candidate.planned_epochs or 0, self.entrants.run_of(candidate.shape)
        if not self.entrants.is_finished(run):
            graph, history = self._train(replace(candidate, dropped=None), planned)
            self._student(candidate).finish(graph, history)
        [trained] = [c for c in self.search.candidates if c.shape == candidate.shape]
        _warn_if_hurried(trained.shape, trained.epochs or 0, planned)
        return trained

    def enter_smaller(self, candidate: Candidate, slowdown: float) -> None:
        """The trained network on a smaller picture, after its real file proved too slow."""
        graph = self.entrants.trained_graph(candidate.shape)
        shape = replace(candidate.shape, size=candidate.shape.size - 1)
        if graph.of_kind("GlobalAveragePooling2D"):  # or its weights are for one size alone
            epochs = math.ceil(_SETTLING_SHARE * (candidate.planned_epochs or 0))
            fitted = self._space.fit_size(shape, LatencyProxy(graph), slowdown)
            self._enter(replace(candidate, planned_epochs=epochs), graph, fitted)

    def _alive(self) -> list[Candidate]:
        return [c for c in self.search.candidates if c.planned_epochs is not None and not c.dropped]

    def _has_time(self, candidate: Candidate) -> bool:
        return self._clock.left > finishing_seconds(candidate, len(self._training))

    @contextmanager
    def _dropping_on_failure(self, candidate: Candidate, *, others: bool) -> Iterator[None]:
        """Weights that do not download, or a loss that diverges, cost only that candidate."""
        try:
            yield
        except (InputError, MachineError) as error:
            if not others:
                raise
            logger.warning(f"Going on without {candidate.shape}. {error}")
            self.note(replace(candidate, dropped="failed"))

    def _prune(self, candidate: Candidate) -> None:
        """Which channels go depends on the photos, so the real network is timed and weighed."""
        shape, most_bytes = candidate.shape, self.search.budget.max_bytes
        if self.entrants.run_of(shape).start_file.exists():
            return
        for _ in range(_PRUNING_ATTEMPTS):
            logger.info(f"Pruning {shape}.")
            graph = self.entrants.shaped(settings_for(shape, self._given).resolve(PLACEHOLDERS))
            fitted, real = (
                self._space.fit_size(shape, LatencyProxy(graph)),
                self._space.tried[shape],
            )
            if not most_bytes or real.bytes <= most_bytes or "width" in self._given.given():
                break
            width = round(0.95 * shape.width * math.sqrt(most_bytes / real.bytes), 2)
            shape = replace(shape, width=max(width, 0.01))
        self._enter(candidate, graph, fitted)
        if (not fitted or fitted.shape != candidate.shape) and self._alive() != [candidate]:
            real = self._space.tried[candidate.shape]
            self.note(replace(real, head=candidate.head, dropped="over the budget once pruned"))

    def _enter(self, parent: Candidate, graph: Graph, fitted: Candidate | None) -> None:
        if fitted:
            self.entrants.start_from(fitted.shape, graph)
            head = parent.head if fitted.shape == parent.shape else None
            seconds, epochs = parent.seconds_per_photo, parent.planned_epochs
            self.note(replace(fitted, head=head, seconds_per_photo=seconds, planned_epochs=epochs))

    def _train(self, candidate: Candidate, epochs: int) -> tuple[Graph, History]:
        def carry_on(number: int) -> bool:
            self.note()  # the time, in case of a kill
            return number <= epochs and self._has_time(candidate)

        logger.info(f"Training {candidate.shape}, to epoch {epochs} of {candidate.planned_epochs}.")
        self.note(candidate)
        graph, history = self._student(candidate).train(carry_on)
        self.note(replace(candidate, epochs=history.epochs[-1].number, tuned=_best(history)))
        return graph, history

    def _train_teacher(self, best: Candidate) -> None:
        def carry_on(_: int) -> bool:
            self.note()
            return not self._clock.past(_TAUGHT_BY)

        given, run, photos = self._given, self._run.teacher, len(self._training)
        if given.teacher or given.weights or given.epochs == 0 or not best.head:
            return
        cost = _TEACHER_COST * photos * (best.seconds_per_photo or 0)
        if not run.exists() and self._clock.spent + cost > _TAUGHT_BY * self._clock.allowed:
            return
        shape = Architecture(
            pretrained=True, **choose_teacher(self._training.cache.preprocessing.width)
        )
        if not self.entrants.is_finished(run):
            logger.info(f"Training a teacher: {shape}.")
            student = self.entrants.student(
                run, choose_schedule(settings_for(shape, given), photos), None
            )
            student.finish(*student.train(carry_on))
        if (taught := _best(run.history())).brier < best.head.brier:
            self.note(teacher=shape, teacher_standing=taught)

    @cached_property
    def _tutor(self) -> Teacher | None:
        return load_teacher(self._teacher, self._training) if self._teacher else None

    @property
    def _teacher(self) -> Run | None:
        if self._given.teacher:
            return Run(self._given.teacher)
        return self._run.teacher if self.search.teacher else None

    def _schedule(self, shape: Architecture) -> ResolvedTraining:
        teacher = {"teacher": self._teacher.path} if self._teacher else {}
        return choose_schedule(settings_for(shape, self._given).over(teacher), len(self._training))

    def _student(self, candidate: Candidate) -> KerasTrainer:
        if (shape := candidate.shape) not in self._students:
            settings = self._schedule(shape).model_copy(update={"epochs": candidate.planned_epochs})
            run = self.entrants.run_of(shape)
            self._students[shape] = self.entrants.student(run, settings, self._tutor)
        return self._students[shape]


def _largest_sizes(candidates: Sequence[Candidate]) -> list[Candidate]:
    by_size = sorted(
        (c for c in candidates if c.fits and not c.dropped), key=lambda c: c.shape.size
    )
    return list({replace(c.shape, size=0): c for c in by_size}.values())


def _by_merit(candidates: Sequence[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda c: c.tuned.brier if c.tuned else math.inf)


def _best(history: History) -> ValScore:
    return standing(history.kept.metrics)


def _warn_if_hurried(shape: Architecture, epochs: int, wanted: int) -> None:
    if epochs < wanted:
        logger.warning(
            f"The time allows {epochs} of the {wanted} epochs that {shape} should have. "
            "A longer --time would make it more accurate."
        )


def _tell(candidate: Candidate) -> None:
    assert candidate.head
    figures = f"val accuracy {percent(candidate.head.accuracy)}  Brier {candidate.head.brier:.3f}"
    logger.info(f"Head only: {candidate.shape!s:<48} {figures}")
