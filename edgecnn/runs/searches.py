"""search.json: what a budget search has tried. It is also what a stopped search resumes from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from edgecnn.runtime.machine import Machine
from edgecnn.runtime.text import file_size, milliseconds
from edgecnn.settings import ExportSettings, TrainSettings

SEARCH_FORMAT = 2
DEFAULT_MINUTES = 30.0


@dataclass(frozen=True)
class Budget:
    """The limits that a search's model must meet, and the time that the search may take."""

    latency_ms: float | None = None  # p95
    max_bytes: int | None = None
    minutes: float | None = None  # for the search itself

    def __str__(self) -> str:
        latency = f"{milliseconds(self.latency_ms)} ms" if self.latency_ms is not None else ""
        size = file_size(self.max_bytes) if self.max_bytes is not None else ""
        return " and ".join(filter(None, (latency, size)))


@dataclass(frozen=True)
class Architecture:
    """The settings that decide a model's latency and size."""

    model: str
    pretrained: bool
    size: int
    depth: float = 1.0
    width: float = 1.0

    def __str__(self) -> str:
        multipliers = {"depth": self.depth, "width": self.width}
        words = [f"{name} {value:g}" for name, value in multipliers.items() if value < 1]
        if not self.pretrained:
            words.append("scratch")
        return ", ".join([self.model, f"{self.size} px", *words])

    def fixed_in(self, settings: TrainSettings) -> TrainSettings:
        """Return the settings with this architecture in place of any of their own."""
        return settings.model_validate(settings.given() | vars(self))

    @property
    def folder_name(self) -> str:
        """The name of its finalist's run. Stopped searches resume by it, so it must not change."""
        return str(self).replace(", ", "-").replace(" ", "")


@dataclass(frozen=True)
class ValScore:
    """A model's accuracy and Brier score on the validation photos.

    A detector has its mAP50 for the first, and 1 less that for the second.
    """

    accuracy: float
    brier: float  # what candidates are ranked by. Less is better

    @classmethod
    def of(cls, metrics: Mapping[str, float]) -> Self:
        """Take the two figures from an epoch's metrics."""
        if "val_map50" in metrics:
            return cls(metrics["val_map50"], 1 - metrics["val_map50"])
        return cls(metrics["val_accuracy"], metrics["val_brier"])


@dataclass(frozen=True)
class Candidate:
    """One architecture in a search, and how far it has come."""

    shape: Architecture
    bytes: int
    p95_ms: float | None  # of its latency proxy, until the real file has been measured
    fits: bool
    head: ValScore | None = None  # of its linear probe
    seconds_per_photo: float | None = None  # to compute its features on this machine
    planned_epochs: int | None = None  # only a finalist has these
    epochs: int | None = None
    tuned: ValScore | None = None
    dropped: str | None = None  # why a finalist went no further

    @property
    def standing(self) -> ValScore | None:
        """Its latest score: after fine-tuning, or else from the linear probe."""
        return self.tuned or self.head


@dataclass(frozen=True)
class Search:
    """The contents of search.json."""

    format: int
    budget: Budget
    device: str
    threads: int
    machine: Machine
    given: dict[str, Any]  # the training settings that the user fixed
    export: ExportSettings
    candidates: tuple[Candidate, ...] = ()
    seconds: float = 0.0  # spent so far
    teacher: Architecture | None = None
    teacher_standing: ValScore | None = None
    winner: Architecture | None = None
    tuned: dict[str, Any] = field(default_factory=dict)  # what the validation photos chose

    @property
    def is_for_detector(self) -> bool:
        return bool(self.given.get("aspect"))

    @property
    def ranked(self) -> list[Candidate]:
        """The candidates that have a score: the winner, the other finalists, then the rest."""

        def rank(candidate: Candidate) -> tuple[bool, int, float]:
            assert candidate.standing
            epochs = candidate.epochs or 0
            return candidate.shape != self.winner, -epochs, candidate.standing.brier

        return sorted((c for c in self.candidates if c.standing), key=rank)
