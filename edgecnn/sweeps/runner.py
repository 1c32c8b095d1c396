"""Run one trial of a sweep, as an ordinary run in a process of its own."""

import hashlib
import json
import logging
import signal
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import filelock

from edgecnn.child import Child, ChildDiedError
from edgecnn.progress import working
from edgecnn.runs.folder import Run
from edgecnn.runs.placing import discard
from edgecnn.runs.records import Epoch, History
from edgecnn.runs.sweep_split import CHANGED_PHOTOS
from edgecnn.runs.sweeps import Picks, SweepFolder, Trial
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.settings import ExportSettings, TrainSettings
from edgecnn.sweeps.plan import Slot, SweepPlan
from edgecnn.sweeps.scoring import mean_usage
from edgecnn.text import described, percent

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Order:
    data: str | Path
    settings: TrainSettings
    export: ExportSettings | None
    out: Path


@dataclass(frozen=True)
class Ending:
    int8_accuracy: float | None = None
    failure: str | None = None
    stops_the_sweep: bool = False


@dataclass(frozen=True)
class TrialRunner:
    folder: SweepFolder
    plan: SweepPlan
    data: str | Path
    export: ExportSettings
    photos: str  # a digest of them all, and of their sides
    val: frozenset[str]  # hashes
    check_photos: Callable[[], None]  # raises if they are gone, or have changed

    def __call__(self, slot: Slot, picks: Picks, go_on: Callable[[Epoch], bool]) -> Trial:
        settings = self.plan.train_settings(picks, full=self.plan.is_full_run(slot))
        # Named by its settings, so that a killed trial resumes and a repeated one is free.
        name = digest([essentials(settings), self.photos])
        logger.info(f"{self._title(slot)}: {described(picks)}.")
        with filelock.FileLock(self.folder.workers_folder / f"{name}.lock"):
            return self._trial(
                slot, picks, settings, f"{self.folder.trials_folder.name}/{name}", go_on
            )

    def _title(self, slot: Slot) -> str:
        if self.plan.is_full_run(slot):
            return "The full run"
        sizes = list(self.plan.sizes.values())
        return f"Trial {sum(sizes[: slot.stage]) + slot.number + 1} of {sum(sizes)}"

    def _trial(
        self,
        slot: Slot,
        picks: Picks,
        settings: TrainSettings,
        name: str,
        go_on: Callable[[Epoch], bool],
    ) -> Trial:
        run, title, epochs = Run(self.folder.path / name), self._title(slot), list[Epoch]()
        export = self.export if self.plan.settings.rank_by == "int8_accuracy" else None
        ending = _followed(Order(self.data, settings, export, run.path), go_on, epochs)
        if ending and ending.stops_the_sweep:
            raise MachineError(f"{ending.failure} Repeat the command to go on with the sweep.")
        if run.exists() and {entry.sha256 for entry in run.manifest().in_split("val")} != self.val:
            discard(run)
            raise InputError(CHANGED_PHOTOS)
        if ending and ending.failure:
            self.check_photos()  # or a drive that came loose would fail every trial that is left
        trial = Trial(*slot, picks, "finished", folder=name)
        if ending and not ending.failure:
            history = run.history()
            trial = replace(trial, history=history, int8_accuracy=ending.int8_accuracy)
            logger.info(f"{title} scored {percent(trial.accuracy)} on validation photos.")
            return replace(trial, usage=mean_usage(history))
        if not (run.exists() and run.record().finished):
            discard(run)
        best = max(epochs, key=lambda epoch: epoch.metrics["val_accuracy"], default=None)
        so_far = History(tuple(epochs), best.number) if best else None
        trial = replace(trial, history=so_far, folder=None)
        if ending:
            logger.warning(f"{title} failed. {ending.failure}")
            return replace(trial, state="failed", why=ending.failure)
        logger.info(f"{title} was stopped after epoch {epochs[-1].number}, behind most others.")
        return replace(trial, state="stopped")


def essentials(settings: TrainSettings) -> dict[str, Any]:
    """Without what may differ between workers, or between a start and a resumption."""
    incidental = {"weights", "teacher", "split_from", "tensorboard"}
    return settings.model_dump(mode="json", exclude_unset=True, exclude=incidental)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def _followed(order: Order, go_on: Callable[[Epoch], bool], epochs: list[Epoch]) -> Ending | None:
    """None if it was stopped early."""
    child = Child("edgecnn.workflows.trial_process", "Its process")
    with child, working("Training", order.settings.given().get("epochs")) as advance:
        try:
            news = child.ask(order)
            while isinstance(news, Epoch):
                epochs.append(news)
                advance(bool(news.number))
                if not go_on(news):
                    return None
                news = child.ask(None)
        except ChildDiedError as error:
            if error.status == -signal.SIGKILL:
                return Ending(failure="Its process was killed, probably for want of memory.")
            was_asked = -error.status in (signal.SIGINT, signal.SIGTERM)
            return Ending(failure=f"Its process {error.fate}.", stops_the_sweep=was_asked)
    assert isinstance(news, Ending)
    return news
