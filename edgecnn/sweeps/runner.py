"""Run one trial of a sweep, as an ordinary run in a process of its own."""

import logging
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import filelock

from edgecnn.child import Child, ChildDiedError
from edgecnn.progress import working
from edgecnn.runs.exports import Export
from edgecnn.runs.folder import Run
from edgecnn.runs.placing import discard
from edgecnn.runs.records import Epoch, History
from edgecnn.runs.sweep_split import CHANGED_PHOTOS
from edgecnn.runs.sweeps import Picks, SweepFolder, Trial
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.text import described, percent
from edgecnn.settings import ExportSettings, TrainSettings
from edgecnn.sweeps.identity import digest, portable_settings
from edgecnn.sweeps.plan import Slot, SweepPlan
from edgecnn.sweeps.scoring import mean_usage

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Commands:
    """The train and export commands, which a sweep is given because they lie in a higher layer.

    They are pickled by name for each trial's process, so they must be top-level functions.
    """

    train: Callable[..., object]
    export: Callable[..., Export]


@dataclass(frozen=True)
class TrialRequest:
    """What a trial's process is to do."""

    commands: Commands
    data: str | Path
    settings: TrainSettings
    export_settings: ExportSettings | None  # if trials are ranked by their int8 accuracy
    out: Path


@dataclass(frozen=True)
class TrialEnd:
    """The last reply of a trial's process."""

    int8_accuracy: float | None = None
    failure: str | None = None
    stops_the_sweep: bool = False  # because the failure would befall every trial


@dataclass(frozen=True)
class TrialRunner:
    """Trains a sweep's trials, one for each call."""

    commands: Commands
    folder: SweepFolder
    plan: SweepPlan
    data: str | Path
    export_settings: ExportSettings
    split_digest: str
    val_hashes: frozenset[str]
    check_photos: Callable[[], None]  # raises if they are gone, or have changed

    def __call__(self, slot: Slot, picks: Picks, should_continue: Callable[[Epoch], bool]) -> Trial:
        settings = self.plan.train_settings(picks, full=self.plan.is_full_run(slot))
        # Named by its settings, so that a killed trial resumes and a repeated one is free.
        name = digest([portable_settings(settings), self.split_digest])
        run = Run(self.folder.trials_folder / name)
        needs_export = self.plan.settings.rank_by == "int8_accuracy"
        export_settings = self.export_settings if needs_export else None
        request = TrialRequest(self.commands, self.data, settings, export_settings, run.path)

        logger.info(f"{self._title(slot)}: {described(picks)}.")
        with filelock.FileLock(self.folder.workers_folder / f"{name}.lock"):
            epochs, end = _run_in_child(request, should_continue)
            self._check_sweep_can_continue(run, end)
            if end and not end.failure:
                return self._finished_trial(slot, picks, run, end)
            if not (run.exists() and run.record().finished):
                discard(run)
            return self._unfinished_trial(slot, picks, epochs, end)

    def _title(self, slot: Slot) -> str:
        if self.plan.is_full_run(slot):
            return "The full run"
        sizes = list(self.plan.sizes.values())
        return f"Trial {sum(sizes[: slot.stage]) + slot.number + 1} of {sum(sizes)}"

    def _check_sweep_can_continue(self, run: Run, end: TrialEnd | None) -> None:
        if end and end.stops_the_sweep:
            raise MachineError(f"{end.failure} Repeat the command to go on with the sweep.")
        if run.exists():
            val_hashes = {entry.sha256 for entry in run.manifest().in_split("val")}
            if val_hashes != self.val_hashes:
                discard(run)
                raise InputError(CHANGED_PHOTOS)
        if end and end.failure:
            self.check_photos()  # or a drive that came loose would fail every trial that is left

    def _finished_trial(self, slot: Slot, picks: Picks, run: Run, end: TrialEnd) -> Trial:
        history = run.history()
        trial = Trial(
            *slot,
            picks,
            "finished",
            history,
            folder=run.path.relative_to(self.folder.path).as_posix(),
            int8_accuracy=end.int8_accuracy,
            usage=mean_usage(history),
        )
        logger.info(f"{self._title(slot)} scored {percent(trial.accuracy)} on validation photos.")
        return trial

    def _unfinished_trial(
        self, slot: Slot, picks: Picks, epochs: list[Epoch], end: TrialEnd | None
    ) -> Trial:
        best = max(epochs, key=lambda epoch: epoch.val_accuracy, default=None)
        history = History(tuple(epochs), best.number) if best else None
        if end:
            logger.warning(f"{self._title(slot)} failed. {end.failure}")
            return Trial(*slot, picks, "failed", history, why=end.failure)
        logger.info(
            f"{self._title(slot)} was stopped after epoch {epochs[-1].number}, "
            "because it was behind most other trials."
        )
        return Trial(*slot, picks, "stopped", history)


def _run_in_child(
    request: TrialRequest, should_continue: Callable[[Epoch], bool]
) -> tuple[list[Epoch], TrialEnd | None]:
    """Return the epochs that the process reported, and its end, or None if it was stopped early."""
    epochs: list[Epoch] = []
    child = Child("edgecnn.sweeps.trial_process", "Its process")
    with child, working("Training", request.settings.epochs) as advance:
        try:
            reply = child.ask(request)
            while isinstance(reply, Epoch):
                epochs.append(reply)
                advance(bool(reply.number))  # epoch 0 is the linear probe
                if not should_continue(reply):
                    return epochs, None
                reply = child.ask(None)
        except ChildDiedError as error:
            return epochs, _end_after_death(error)
    assert isinstance(reply, TrialEnd)
    return epochs, reply


def _end_after_death(error: ChildDiedError) -> TrialEnd:
    if sys.platform != "win32" and error.status == -signal.SIGKILL:
        return TrialEnd(failure="Its process was killed, probably because it ran out of memory.")
    was_interrupted = -error.status in (signal.SIGINT, signal.SIGTERM)
    return TrialEnd(failure=f"Its process {error.fate}.", stops_the_sweep=was_interrupted)
