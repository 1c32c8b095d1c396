"""sweep.json: a sweep's trials, as its storage held them when this worker last looked."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from edgecnn.runs.records import History, Usage
from edgecnn.settings import SweepSettings
from edgecnn.storage import read_record

SWEEP_FORMAT = 1

# For each key of the space, a number from its range or the label of one of its choices.
Picks: TypeAlias = dict[str, str | int | float]


@dataclass(frozen=True)
class Trial:
    """One training run of a sweep. Its figures are on validation photos."""

    stage: int
    number: int  # within its stage
    picks: Picks
    state: Literal["finished", "stopped", "failed"]
    history: History | None = None
    folder: str | None = None  # of its run, on the worker that trained it
    int8_accuracy: float | None = None
    usage: Usage | None = None
    why: str | None = None  # the reason why it failed
    m_e: float | None = None  # see sweeps.scoring.m_e

    @property
    def accuracy(self) -> float | None:
        return self.history.kept.val_accuracy if self.history else None

    @property
    def loss(self) -> float | None:
        return self.history.kept.metrics["val_loss"] if self.history else None

    @property
    def seconds(self) -> float:
        return sum(epoch.seconds for epoch in self.history.epochs) if self.history else 0


@dataclass(frozen=True)
class Stage:
    """One round of a sweep, with the trials that have ended."""

    name: str
    planned: int
    trials: tuple[Trial, ...]  # best first


@dataclass(frozen=True)
class Sweep:
    """The contents of sweep.json."""

    format: int
    data_name: str
    recipe: str  # a digest of all that must be the same for a worker to join
    given: dict[str, Any]
    settings: SweepSettings
    stages: tuple[Stage, ...]
    winner: Trial | None  # once every stage has ended
    full_run: Trial | None  # the winner again, without the trials' limits on epochs and photos


@dataclass(frozen=True)
class SweepFolder:
    """A sweep's folder, and the path of each file in it."""

    path: Path

    @property
    def record_file(self) -> Path:
        return self.path / "sweep.json"

    @property
    def split_file(self) -> Path:
        return self.path / "split.json"

    @property
    def trials_folder(self) -> Path:
        return self.path / "trials"

    @property
    def database_file(self) -> Path:
        return self.path / "study.db"

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    @property
    def workers_folder(self) -> Path:
        return self.path / ".workers"

    def exists(self) -> bool:
        return self.record_file.is_file()

    def record(self) -> Sweep:
        return read_record(self.record_file, Sweep, newest_format=SWEEP_FORMAT)
