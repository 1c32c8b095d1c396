"""The training stages of a search: linear probes, the teacher, and successive halving.

A finalist is a candidate that has been given epochs to train for. In successive halving, all the
finalists train for a few epochs, and only the better ones go on. The last one left trains for all
the time that remains.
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
from edgecnn.runs.searches import Architecture, Candidate, Search, ValScore
from edgecnn.runs.tuned import describe_tuned
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.preprocessing import BoxXYXY
from edgecnn.runtime.text import percent
from edgecnn.search.candidate_runs import CandidateRuns
from edgecnn.search.latency_proxy import LatencyProxy
from edgecnn.search.ranking import (
    capacity,
    detector_finalists,
    expected_brier,
    pick_finalists,
    score_with_linear_probe,
    settings_for,
    shortlist,
)
from edgecnn.search.space import SearchSpace, network_of
from edgecnn.search.teacher import train_teacher
from edgecnn.search.time_budget import Pacer, TimeBudget, epochs_in, train_on_time
from edgecnn.settings import PLACEHOLDERS, ResolvedTraining, TrainSettings, merged
from edgecnn.storage import write_record
from edgecnn.trainers.keras_trainer import KerasTrainer, load_teacher
from edgecnn.trainers.pool import find_pool
from edgecnn.training.defaults import choose_schedule
from edgecnn.training.distillation.teacher import Teacher
from edgecnn.training.hardware import find_hardware
from edgecnn.training.tuning.central_crop import choose_central_crop

logger = logging.getLogger(__name__)

# After this fraction of their epochs, this many finalists go on.
_ROUNDS = ((1 / 24, 2), (1 / 12, 1))
# A finalist after the first needs this many seconds of training time. A choice between models is
# worth less than training one of them well.
_SECONDS_PER_RIVAL = 240
_RANKING_DEADLINE = 0.25  # as a fraction of the search's time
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
        manifest = run.manifest()
        unlabelled = find_pool(space.given.unlabelled, manifest.pool)
        self.runs = CandidateRuns(run, splits, find_hardware(), unlabelled, search.tuned)
        self._photo_count = manifest.training_photos
        self.quiet_p95_ms = space.p95_ms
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
        if self.search.is_for_detector:
            finalists = detector_finalists(fitting)
        else:
            for candidate in shortlist(fitting):
                is_late = self.search.ranked and self._clock.past(_RANKING_DEADLINE)
                if not (candidate.head or is_late):
                    self._rank(candidate)
            finalists = pick_finalists(self.search.candidates, fitting)
        self._train_teacher(finalists[0])
        rivals = max(0, math.floor(self._seconds_left(finalists[0]) / _SECONDS_PER_RIVAL))
        self.save(*map(self._with_planned_epochs, finalists[: 1 + rivals]))

    def run_rounds(self) -> None:
        """Train the finalists round by round, until one is left."""
        for finalist in self._remaining():
            self._prune_if_needed(finalist)
        for fraction, places in _ROUNDS:
            finalists = self._remaining()
            if len(finalists) <= places:
                continue
            for finalist in finalists:
                epochs = math.ceil(fraction * (finalist.planned_epochs or 0))
                needs_training = finalist.epochs is None or finalist.epochs < epochs
                if needs_training and (
                    finalist is finalists[0] or self._seconds_left(finalist) > 0
                ):
                    with self._drop_on_failure(finalist, has_rivals=len(self._remaining()) > 1):
                        self._train(finalist, fraction)
            losers = _best_first(self._remaining())[places:]
            self.save(*(replace(loser, dropped=_OUTSCORED) for loser in losers))

    def next_best(self) -> Candidate | None:
        """Return the finalist that is left, or else the best of those that were only outscored."""
        return next(iter(_best_first(self._remaining() or self._outscored())), None)

    def finish_training(self, finalist: Candidate) -> Candidate:
        """Train a finalist for the rest of its epochs, and finish its run."""
        shape = finalist.shape
        if not self.runs.is_finished(self.runs.run_of(shape)):
            graph, history = self._train(replace(finalist, dropped=None))
            self._trainer(finalist).finish(graph, history, self._central_crop(shape, graph))
        trained = self._candidate(shape)
        wanted = self._settings(shape).epochs
        if (trained.epochs or 0) < wanted and not self._is_retry:
            logger.warning(
                f"The time allowed {trained.epochs} of the {wanted} epochs that {shape} should "
                "have. A longer --time would make it more accurate."
            )
        return trained

    def add_smaller_input(self, finalist: Candidate, measured: Candidate) -> None:
        """Add a finalist for one whose real file is too slow: its network, at a smaller size."""
        if not (finalist.p95_ms and measured.p95_ms):
            return
        graph = self.runs.trained_graph(finalist.shape)
        if graph.of_kind("Dense") and not graph.of_kind("GlobalAveragePooling2D"):
            return  # its weights are for one size alone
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
                successor = self._with_planned_epochs(best)
                self.save(measured, successor)
                self._prune_if_needed(successor)
                return
        self.save(measured)

    def _remaining(self) -> list[Candidate]:
        return [c for c in self.search.candidates if c.planned_epochs is not None and not c.dropped]

    def _outscored(self) -> list[Candidate]:
        return [c for c in self.search.candidates if c.dropped == _OUTSCORED]

    def _candidate(self, shape: Architecture) -> Candidate:
        return next(c for c in self.search.candidates if c.shape == shape)

    @property
    def _is_retry(self) -> bool:
        """Whether some finalist has been trained out and has then failed."""
        return any(c.tuned and c.dropped not in (None, _OUTSCORED) for c in self.search.candidates)

    def _seconds_left(self, finalist: Candidate) -> float:
        return self._clock.left_to_train(finalist, len(self._splits.train), is_retry=self._is_retry)

    @property
    def _most_epochs(self) -> int:
        return self._clock.most_epochs if self._given.epochs is None else self._given.epochs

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
            settings = self._open_settings(candidate.shape).resolve(PLACEHOLDERS)
            scored = score_with_linear_probe(candidate, settings, self._splits)
            self.save(scored)
            assert scored.head
            logger.info(
                f"Linear probe: {scored.shape!s:<48} "
                f"val accuracy {percent(scored.head.accuracy)}  Brier {scored.head.brier:.3f}"
            )

    def _with_planned_epochs(self, finalist: Candidate) -> Candidate:
        """Give a candidate as many epochs as it could have if it had all the time that is left."""
        epochs = epochs_in(self._seconds_left(finalist), finalist, self._photo_count)
        # With no epochs, a pretrained classifier still has its linear probe.
        fewest = 0 if finalist.shape.pretrained and not self.search.is_for_detector else 1
        return replace(finalist, planned_epochs=max(fewest, min(epochs, self._most_epochs)))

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
            graph = self.runs.initial_graph(self._open_settings(shape).resolve(PLACEHOLDERS))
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

    def _train(self, finalist: Candidate, fraction: float = 1) -> tuple[Graph, History]:
        """Train a finalist to this fraction of the epochs that the time allows."""
        planned = finalist.planned_epochs or 0
        pacer = Pacer(
            planned, max(planned, self._most_epochs), lambda: self._seconds_left(finalist)
        )

        def save_progress() -> None:  # in case of a kill
            self.save(replace(finalist, planned_epochs=pacer.epochs))

        share = "" if fraction == 1 else f", for 1/{1 / fraction:.0f} of its epochs"
        logger.info(f"Training {finalist.shape}{share}.")
        save_progress()
        graph, history = train_on_time(
            self._trainer(finalist).train, pacer, save_progress, fraction
        )
        score = ValScore.of(history.kept.metrics)
        epochs = history.epochs[-1].number
        self.save(replace(finalist, planned_epochs=pacer.epochs, epochs=epochs, tuned=score))
        return graph, history

    def _central_crop(self, shape: Architecture, graph: Graph) -> BoxXYXY | None:
        """Return a better region of interest for a trained finalist, and record its score there."""
        trainer = self._trainer(self._candidate(shape))
        # Only crops that the validation photos allowed show that the border says nothing.
        may_crop = "augment" in trainer.record.tuned and trainer.record.settings.augment.crop < 1
        if self._given.roi or not may_crop:
            return None
        if not (choice := choose_central_crop(graph.build(), trainer.splits.val)):
            return None
        roi, metrics = choice
        self.save(replace(self._candidate(shape), tuned=ValScore.of(metrics)))
        logger.info(" ".join(describe_tuned(TrainSettings(roi=roi), ["roi"])))
        return roi

    def _train_teacher(self, best: Candidate) -> None:
        """Train a teacher if there is time, and record it if it beats the best linear probe."""
        given = self._given
        if given.teacher or given.weights or given.epochs == 0 or not best.head:
            return
        tuned = self.search.tuned
        if "augment" in tuned:  # the teacher has no teacher, and a short schedule
            tuned = merged(tuned, {"augment": {"mixup": 0.0}})
        settings = given.over(tuned)
        if trained := train_teacher(self.runs, settings, best, self._clock, self.save):
            shape, score = trained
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

    def _open_settings(self, shape: Architecture) -> TrainSettings:
        return settings_for(shape, self._given, self.search.tuned)

    def _settings(self, shape: Architecture) -> ResolvedTraining:
        settings = self._open_settings(shape)
        if self._teacher_run:
            settings = settings.over({"teacher": self._teacher_run.path})
        return choose_schedule(settings, self._photo_count)

    def _trainer(self, finalist: Candidate) -> KerasTrainer:
        shape = finalist.shape
        if shape not in self._trainers:
            run = self.runs.run_of(shape)
            self._trainers[shape] = self.runs.trainer(run, self._settings(shape), self._teacher)
        return self._trainers[shape]


def _at_largest_size(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return each network that fits once, at the largest input size that does."""
    fitting = [c for c in candidates if c.fits and not c.dropped]
    fitting.sort(key=lambda c: c.shape.size)
    return list({network_of(c.shape): c for c in fitting}.values())


def _best_first(finalists: Sequence[Candidate]) -> list[Candidate]:
    return sorted(
        finalists, key=lambda c: expected_brier(c.shape, c.tuned) if c.tuned else math.inf
    )
