"""Work out a sweep's trials from those that have ended. Every worker derives the same plan."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np

from edgecnn.recipes import validated
from edgecnn.runs.sweeps import Picks, Stage, Trial
from edgecnn.runtime.errors import InputError
from edgecnn.settings import MOST_TRIALS, SweepSettings, TrainSettings, merged
from edgecnn.sweeps.scoring import rank_trials
from edgecnn.sweeps.space import FIXED_SETTINGS, STAGED_SPACE, STAGED_START, Range, SweepSpace


class Slot(NamedTuple):
    """A trial's place in the plan. The winner's full run has a stage to itself, after the last."""

    stage: int
    number: int


@dataclass(frozen=True)
class SweepPlan:
    """The stages of a sweep and their trials. A grid or TPE sweep has one stage.

    A staged sweep has one for each setting, and carries each stage's winner on to the next.
    """

    given: dict[str, Any]  # the training settings that all trials share
    settings: SweepSettings
    space: SweepSpace

    @classmethod
    def of(cls, given: TrainSettings, settings: SweepSettings) -> Self:
        """Make the plan of a recipe. Raise `InputError` if it cannot be swept."""
        table = settings.space
        if settings.method == "staged" and not table:
            given = given.over(STAGED_START)
            table = STAGED_SPACE
        plan = cls(given.given(), settings, SweepSpace.read(table))
        plan._check()
        return plan

    @property
    def sizes(self) -> dict[str, int]:
        """How many trials each stage has, by its name."""
        if self.settings.method == "tpe":
            return {"tpe": self.settings.trials}
        counts = {key: len(labels) for key, labels in self._labels.items()}
        return counts if self.settings.method == "staged" else {"grid": math.prod(counts.values())}

    def stages(self, ended: Sequence[Trial]) -> list[Stage]:
        """Sort the trials that have ended into their stages, best first."""
        stages = []
        for index, (name, size) in enumerate(self.sizes.items()):
            trials = [trial for trial in ended if trial.stage == index]
            stages.append(Stage(name, size, tuple(rank_trials(trials, self.settings.rank_by))))
        return stages

    def winner(self, ended: Sequence[Trial]) -> Trial | None:
        """Return the best trial of the last stage, once that stage is over."""
        last = self.stages(ended)[-1]
        is_over = len(last.trials) >= last.planned
        return last.trials[0] if is_over and last.trials[0].state == "finished" else None

    def full_run(self, ended: Sequence[Trial]) -> Trial | None:
        """Return the winner as trained without the trials' limits, once that has ended."""
        winner = self.winner(ended)
        if not (winner and self.settings.trial):
            return winner
        return next((t for t in ended if (t.stage, t.number) == self._full_run_slot(winner)), None)

    def open_slots(self, ended: Sequence[Trial]) -> list[Slot]:
        """Return the current stage's trials that have not ended. A failed stage leaves none."""
        for index, stage in enumerate(self.stages(ended)):
            if waiting := sorted({*range(stage.planned)} - {t.number for t in stage.trials}):
                return [Slot(index, number) for number in waiting]
            if stage.trials[0].state != "finished":
                return []
        winner = self.winner(ended)
        return [self._full_run_slot(winner)] if winner and not self.full_run(ended) else []

    def picks(self, slot: Slot, ended: Sequence[Trial]) -> Picks | None:
        """Return the values that a trial tries, or None where the TPE sampler is to choose."""
        inherited = self.stages(ended)[slot.stage - 1].trials[0].picks if slot.stage else {}
        if self.is_full_run(slot):
            return inherited
        if self.settings.method == "tpe":
            return None
        labels = self._labels
        if self.settings.method == "staged":
            key = list(labels)[slot.stage]
            return inherited | {key: labels[key][slot.number]}
        indices = np.unravel_index(slot.number, [len(choices) for choices in labels.values()])
        return {key: labels[key][index] for key, index in zip(labels, indices, strict=True)}

    def is_full_run(self, slot: Slot) -> bool:
        return slot.stage == len(self.sizes)

    def train_settings(self, picks: Picks, *, full: bool) -> TrainSettings:
        """Return a trial's settings. `full` leaves out the limits that make trials cheap."""
        limits = {} if full else self.settings.trial
        layers = (self.given, limits, self.space.changes(picks))
        return validated(reduce(merged, layers), "In the sweep, ").train

    def _full_run_slot(self, winner: Trial) -> Slot:
        # It bears the winner's number, as more trials may bring another winner.
        return Slot(len(self.sizes), winner.number)

    @property
    def _labels(self) -> dict[str, list[str]]:
        return {key: list(axis) for key, axis in self.space.axes.items() if isinstance(axis, dict)}

    def _check(self) -> None:
        method = self.settings.method
        axes = self.space.axes
        if not axes:
            raise InputError(
                "The recipe has nothing to sweep. Add a [sweep.space] table, with lines such as "
                'batch_size = [16, 32]; or method = "staged" under [sweep].'
            )
        for key, axis in axes.items():
            if isinstance(axis, Range) and method != "tpe":
                raise InputError(
                    f'{key} is a range, which needs method = "tpe". Or list its values.'
                )
        if method != "tpe" and "trials" in self.settings.given():
            raise InputError(
                f'A {method} sweep tries every value. Drop trials, or use method = "tpe".'
            )
        if (count := sum(self.sizes.values())) > MOST_TRIALS:
            raise InputError(
                f"That makes {count:,} trials, and the limit is {MOST_TRIALS:,}. "
                'List fewer values, or use method = "tpe".'
            )
        may_vary = TrainSettings.model_fields.keys() - {*FIXED_SETTINGS}
        for picks in self.space.examples():
            self.train_settings(picks, full=False)
            varied = self.space.changes(picks).keys() | self.settings.trial.keys()
            for key in varied - may_vary:
                raise InputError(f"{key} must be the same throughout a sweep. Set it at the top.")
