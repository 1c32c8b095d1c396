"""search.json: what a budget search has tried. It is also what a stopped search resumes from."""

from dataclasses import dataclass
from typing import Any

from edgecnn.runtime.machine import Machine
from edgecnn.settings import ExportSettings
from edgecnn.text import file_size, milliseconds

SEARCH_FORMAT = 1
DEFAULT_MINUTES = 30.0


@dataclass(frozen=True)
class Budget:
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
        shares = {"depth": self.depth, "width": self.width}
        words = [f"{name} {share:g}" for name, share in shares.items() if share < 1]
        return ", ".join(
            [self.model, f"{self.size} px", *words] + ["scratch"] * (not self.pretrained)
        )

    @property
    def folder_name(self) -> str:
        return str(self).replace(", ", "-").replace(" ", "")


@dataclass(frozen=True)
class ValScore:
    """On validation photos."""

    accuracy: float
    brier: float  # what candidates are ranked by. Less is better


@dataclass(frozen=True)
class Candidate:
    shape: Architecture
    bytes: int
    p95_ms: float | None  # of an untrained stand-in, until the real file has been measured
    fits: bool
    head: ValScore | None = None  # with a linear head alone
    seconds_per_photo: float | None = None  # that its features took here
    planned_epochs: int | None = None  # only a finalist has these
    epochs: int | None = None
    tuned: ValScore | None = None
    dropped: str | None = None  # why a finalist went no further

    @property
    def standing(self) -> ValScore | None:
        return self.tuned or self.head


@dataclass(frozen=True)
class Search:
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

    @property
    def ranked(self) -> list[Candidate]:
        """Those that have a score: the winner, the other finalists, and then the rest."""

        def place(c: Candidate) -> tuple[bool, int, float]:
            assert c.standing
            return c.shape != self.winner, -(c.epochs + 1 if c.epochs else 0), c.standing.brier

        return sorted((c for c in self.candidates if c.standing), key=place)
