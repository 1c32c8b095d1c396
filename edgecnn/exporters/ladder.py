"""Try int8 files in turn, until one holds."""

import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

from edgecnn.exporters.artifact import Artifact
from edgecnn.exporters.job import Gate
from edgecnn.runs.exports import LayerError, RepairStage
from edgecnn.settings import METHODS, ExportSettings, Method
from edgecnn.tasks import Outputs
from edgecnn.tasks.gate import Verdict
from edgecnn.text import percent, points

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Climb:
    candidate: Artifact
    outputs: list[Outputs]  # on the gate's photos
    verdict: Verdict
    method: Method
    rungs: tuple[RepairStage, ...]
    layer_errors: tuple[LayerError, ...] = ()
    swapped: tuple[str, ...] = ()


def climb(files: Iterable[tuple[Method, Artifact]], gate: Gate, settings: ExportSettings) -> Climb:
    """The first rung that holds; if none does, the one closest to the float model."""
    start, tried, rungs = time.perf_counter(), list[Climb](), list[RepairStage]()
    for method, candidate in files:
        outputs = candidate.run(gate.job.gate_photos)
        verdict, holds = gate.judge(outputs)
        tried.append(Climb(candidate, outputs, verdict, method, ()))
        rungs.append(_rung(method, verdict, holds, time.perf_counter() - start))
        logger.info(_describe(rungs[-1], verdict.candidate.terms.accuracy))
        start = time.perf_counter()
        if holds or settings.method == method:
            tried = tried[-1:]
            break
    best = min(
        tried,
        key=lambda own: (
            not own.verdict.passed,
            not own.verdict.within_limit,
            own.verdict.divergence,
        ),
    )
    return replace(best, rungs=tuple(rungs))


def _rung(method: Method, verdict: Verdict, holds: bool, seconds: float) -> RepairStage:
    accuracy = verdict.candidate.accuracy
    return RepairStage(
        method, accuracy, verdict.drop, verdict.agreement, verdict.divergence, holds, seconds
    )


def _describe(rung: RepairStage, measure: str) -> str:
    name = f"Rung {list(METHODS).index(rung.method) + 1}, {rung.method}"
    return (
        f"{name:<15} {measure} {percent(rung.accuracy)} ({points(-rung.drop)})  agreement "
        f"{percent(rung.agreement)}  divergence {rung.divergence:.3f}  {rung.seconds:.0f} s  "
        f"{'holds' if rung.holds else 'falls short'}"
    )
