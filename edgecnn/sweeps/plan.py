"""Which trials a sweep has, given those that have ended. Every worker derives the same plan."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from edgecnn.recipes import validated
from edgecnn.runs.sweeps import Picks, Stage, Trial
from edgecnn.runtime.errors import InputError
from edgecnn.settings import MOST_TRIALS, SweepSettings, TrainSettings, merged
from edgecnn.sweeps.scoring import ranked
from edgecnn.sweeps.space import FIXED, STAGED_SPACE, STAGED_START, Range, SweepSpace


class Slot(NamedTuple):
    stage: int
    number: int


@dataclass(frozen=True)
class SweepPlan:
    given: dict[str, Any]
    settings: SweepSettings
    space: SweepSpace

    @classmethod
    def of(cls, given: TrainSettings, settings: SweepSettings) -> "SweepPlan":
        table = settings.space
        if settings.method == "staged" and not table:
            given, table = given.over(STAGED_START), STAGED_SPACE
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
        return [
            Stage(
                name, size, tuple(ranked([t for t in ended if t.stage == n], self.settings.rank_by))
            )
            for n, (name, size) in enumerate(self.sizes.items())
        ]

    def winner(self, ended: Sequence[Trial]) -> Trial | None:
        last = self.stages(ended)[-1]
        is_over = len(last.trials) >= last.planned
        return last.trials[0] if is_over and last.trials[0].state == "finished" else None

    def full_run(self, ended: Sequence[Trial]) -> Trial | None:
        winner = self.winner(ended)
        if not (winner and self.settings.trial):
            return winner
        return next((t for t in ended if (t.stage, t.number) == self._last_slot(winner)), None)

    def open_slots(self, ended: Sequence[Trial]) -> list[Slot]:
        """Of the stage that is under way. None are left once all of a stage have failed."""
        for number, stage in enumerate(self.stages(ended)):
            if waiting := sorted({*range(stage.planned)} - {t.number for t in stage.trials}):
                return [Slot(number, own) for own in waiting]
            if stage.trials[0].state != "finished":
                return []
        winner = self.winner(ended)
        return [self._last_slot(winner)] if winner and not self.full_run(ended) else []

    def picks(self, slot: Slot, ended: Sequence[Trial]) -> Picks | None:
        """None where the sampler is to choose."""
        before = self.stages(ended)[slot.stage - 1].trials[0].picks if slot.stage else {}
        if self.is_full_run(slot):
            return before
        if self.settings.method == "tpe":
            return None
        labels = self._labels
        if self.settings.method == "staged":
            key = list(labels)[slot.stage]
            return before | {key: labels[key][slot.number]}
        places = np.unravel_index(slot.number, [len(own) for own in labels.values()])
        return {key: labels[key][place] for key, place in zip(labels, places, strict=True)}

    def is_full_run(self, slot: Slot) -> bool:
        return slot.stage == len(self.sizes)

    def train_settings(self, picks: Picks, *, full: bool) -> TrainSettings:
        layers = self.given, {} if full else self.settings.trial, self.space.changes(picks)
        return validated(reduce(merged, layers), "In the sweep, ").train

    def _last_slot(self, winner: Trial) -> Slot:
        """It bears the winner's number, as more trials may bring another winner."""
        return Slot(len(self.sizes), winner.number)

    @property
    def _labels(self) -> dict[str, list[str]]:
        return {key: list(axis) for key, axis in self.space.axes.items() if isinstance(axis, dict)}

    def _check(self) -> None:
        method, axes = self.settings.method, self.space.axes
        if not axes:
            raise InputError(
                "The recipe has nothing to sweep. Add a [sweep.space] table, with lines such as "
                'batch_size = [16, 32]; or method = "staged" under [sweep].'
            )
        for key in (
            key for key, axis in axes.items() if isinstance(axis, Range) and method != "tpe"
        ):
            raise InputError(f'{key} is a range, which needs method = "tpe". Or list its values.')
        if method != "tpe" and "trials" in self.settings.given():
            raise InputError(
                f'A {method} sweep tries every value. Drop trials, or use method = "tpe".'
            )
        if (count := sum(self.sizes.values())) > MOST_TRIALS:
            raise InputError(
                f"That makes {count:,} trials, and the limit is {MOST_TRIALS:,}. "
                'List fewer values, or use method = "tpe".'
            )
        for picks in self.space.examples():
            self.train_settings(picks, full=False)
            varied = self.space.changes(picks).keys() | self.settings.trial.keys()
            for key in varied - (TrainSettings.model_fields.keys() - {*FIXED}):
                raise InputError(f"{key} must be the same throughout a sweep. Set it at the top.")
