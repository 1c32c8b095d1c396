"""The repair ladder: judge int8 files in turn, and stop at the first that passes.

Each route to int8 supplies its stages lazily, so a costly repair is made only if it is needed.
"""

import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from edgecnn.data.samples import Samples
from edgecnn.exporters.artifact import Artifact
from edgecnn.exporters.job import Gate
from edgecnn.runs.exports import LayerError
from edgecnn.runtime.text import percent, points
from edgecnn.settings import METHODS, Method
from edgecnn.tasks import Outputs
from edgecnn.tasks.gate import Verdict

logger = logging.getLogger(__name__)

# A file is about as close to float as the closest if its divergence is at most this many times its.
_CLOSE_DIVERGENCE = 2


class Stage(Protocol):
    """One int8 file on the ladder, in any format."""

    @property
    def title(self) -> str:
        """What the progress line calls it."""

    def run(self, samples: Samples) -> list[Outputs]:
        """Return the file's outputs for each photo."""


StageT = TypeVar("StageT", bound=Stage)


@dataclass(frozen=True)
class TfliteStage:
    """The int8 .tflite that one method made."""

    method: Method
    artifact: Artifact
    layer_errors: tuple[LayerError, ...] = ()
    swapped: tuple[str, ...] = ()  # the layers whose activation became a ReLU

    @property
    def title(self) -> str:
        return f"Stage {list(METHODS).index(self.method) + 1}, {self.method}"

    def run(self, samples: Samples) -> list[Outputs]:
        return self.artifact.run(samples)


@dataclass(frozen=True)
class Attempt(Generic[StageT]):
    """A stage, and how it did at the gate."""

    stage: StageT
    outputs: list[Outputs]  # on the gate's photos
    verdict: Verdict
    ends_ladder: (
        bool  # with enough margin to end the ladder, which is stricter than `verdict.passed`
    )
    seconds: float  # to make the file and judge it


@dataclass(frozen=True)
class LadderResult(Generic[StageT]):
    """Every stage that was tried, in order."""

    attempts: tuple[Attempt[StageT], ...]

    @property
    def best(self) -> Attempt[StageT]:
        """The attempt that passes, or else the one closest to the float model."""
        # On few photos one lucky answer can put a rough file within the limit, and a close one not.
        close = _CLOSE_DIVERGENCE * min(attempt.verdict.divergence for attempt in self.attempts)
        return min(
            self.attempts,
            key=lambda attempt: (
                not attempt.ends_ladder,
                not attempt.verdict.passed,
                not (attempt.verdict.within_limit and attempt.verdict.divergence <= close),
                attempt.verdict.divergence,
            ),
        )


def climb(stages: Iterable[StageT], gate: Gate) -> LadderResult[StageT]:
    """Judge the stages in order, until one passes or there are no more."""
    attempts = []
    start = time.perf_counter()
    for stage in stages:
        outputs = stage.run(gate.job.gate_photos)
        verdict = gate.verdict(outputs)
        ends_ladder = gate.needs_no_repair(outputs, verdict)
        attempts.append(Attempt(stage, outputs, verdict, ends_ladder, time.perf_counter() - start))
        logger.info(_progress_line(attempts[-1]))
        if ends_ladder:
            break
        start = time.perf_counter()
    return LadderResult(tuple(attempts))


def _progress_line(attempt: Attempt[StageT]) -> str:
    verdict = attempt.verdict
    scores = verdict.candidate
    return (
        f"{attempt.stage.title:<16} {scores.terms.accuracy} {percent(scores.accuracy)} "
        f"({points(-verdict.drop)})  agreement {percent(verdict.agreement)}  "
        f"divergence {verdict.divergence:.3f}  {attempt.seconds:.0f} s  "
        f"{'passes' if attempt.ends_ladder else 'needs repair'}"
    )
