"""The last stage of a budget search. Only the real file, on the device, shows that a model fits."""

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

from edgecnn.benchmark.limits import Limits, LimitsMissedError
from edgecnn.benchmark.results import Result
from edgecnn.runs.folder import Run
from edgecnn.runs.searches import Candidate, Search
from edgecnn.runtime.errors import GateError
from edgecnn.text import printable
from edgecnn.workflows.bench import BenchResult, bench
from edgecnn.workflows.export import ExportResult, export

if TYPE_CHECKING:
    from edgecnn.search.halving import SuccessiveHalving

logger = logging.getLogger(__name__)

_ATTEMPTS = 3
_MEASUREMENTS = 4


@dataclass(frozen=True)
class Outcome:
    run: Run
    export: ExportResult
    bench: BenchResult | None  # None if the export missed its gate
    miss: str | None

    def moved_to(self, run: Run) -> "Outcome":
        exported, benched = replace(self.export, run=run.path, report=run.report_file), self.bench
        if benched:
            results = [replace(r, file=printable(str(run.path / r.name))) for r in benched.results]
            benched = replace(benched, results=tuple(results), reports=(run.report_file,))
        return Outcome(run, exported, benched, self.miss)


def proven(finals: "SuccessiveHalving", limit: int | None) -> Outcome:
    """If every attempt fails, the last that gave a file."""
    attempts: list[tuple[Candidate, Outcome]] = []
    latency = finals.search.budget.latency_ms
    while (candidate := finals.next_best()) and len(attempts) < _ATTEMPTS:
        candidate = finals.trained_out(candidate)
        outcome = _shipped(finals.entrants.run_of(candidate.shape), finals.search, limit)
        real = _as_measured(candidate, outcome)
        attempts.append((real, outcome))
        too_slow = latency and real.p95_ms and real.p95_ms > latency
        if too_slow and real.p95_ms and candidate.p95_ms and len(attempts) < _ATTEMPTS:
            finals.enter_smaller(candidate, real.p95_ms / candidate.p95_ms)
        finals.note(real)
        if not real.dropped:
            break
        logger.info(f"{real.shape} is out: {real.dropped}.")
    if not attempts:
        raise GateError("No finalist is left. Start a new search, with a larger budget.")
    winner, outcome = max(reversed(attempts), key=lambda pair: pair[1].bench is not None)
    finals.note(winner=winner.shape)
    return outcome


def _shipped(run: Run, search: Search, limit: int | None) -> Outcome:
    miss = None
    try:
        exported = export(run.path, search.export)
    except GateError as error:  # the .tflite may have passed, and its ONNX or C files not
        exported, miss = cast(ExportResult, error.result), str(error)
        if not exported.passed:
            return Outcome(run, exported, None, miss)
    limits = Limits(latency_ms=search.budget.latency_ms, max_bytes=search.budget.max_bytes)
    for _ in range(_MEASUREMENTS):
        try:
            benched = bench(
                [run.path], device=search.device, threads=search.threads, limit=limit, limits=limits
            )
            return Outcome(run, exported, benched, miss)
        except LimitsMissedError as error:
            benched = cast(BenchResult, error.result)
            misses = "; ".join(miss.reason for miss in error.misses)
        # An unsteady measurement must not cost a model that fits.
        if not _int8_result(benched).unstable:
            break
    return Outcome(run, exported, benched, f"The best model found misses its budget: {misses}.")


def _int8_result(benched: BenchResult) -> Result:
    return [result for result in benched.results if result.processor == "CPU"][-1]


def _as_measured(candidate: Candidate, outcome: Outcome) -> Candidate:
    if outcome.bench is None:
        return replace(candidate, dropped="its export failed the accuracy gate")
    real = _int8_result(outcome.bench)
    dropped = "its real file is over the budget" if outcome.bench.misses else None
    return replace(
        candidate, bytes=real.bytes, p95_ms=real.latency_ms.p95, fits=not dropped, dropped=dropped
    )
