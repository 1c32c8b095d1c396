"""The last stage of a search: export the best finalist, and measure its real file on the device.

The earlier stages go by the latency proxy's estimates. Only this one shows that a model fits.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar, cast

from edgecnn.benchmark.limits import Limits, LimitsMissedError
from edgecnn.benchmark.results import Result
from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.searches import Candidate, Search
from edgecnn.runtime.errors import GateError
from edgecnn.settings import ExportSettings

if TYPE_CHECKING:
    from edgecnn.search.halving import SuccessiveHalving

logger = logging.getLogger(__name__)

_MAX_FAILURES = 3
# Of one file. A busy spell on a shared machine can last a minute or two.
_MAX_MEASUREMENTS = 12


class _Exported(Protocol):
    @property
    def passed(self) -> bool: ...


class _Benchmarked(Protocol):
    @property
    def results(self) -> Sequence[Result]: ...


# The results of the export and bench commands, which a search passes on whole.
ExportT = TypeVar("ExportT", bound=_Exported)
BenchT = TypeVar("BenchT", bound=_Benchmarked)


@dataclass(frozen=True)
class Outcome(Generic[ExportT, BenchT]):
    """What came of exporting and benchmarking one finalist."""

    run: Run
    export: ExportT
    bench: BenchT | None  # None if the export missed its gate
    failure: str | None  # a message for the user
    over_budget: bool = False


@dataclass(frozen=True)
class Verifier(Generic[ExportT, BenchT]):
    """The export and bench commands, which a search is given because they lie in a higher layer.

    `export` raises `GateError`, and `bench` raises `LimitsMissedError`. Both take a run's folder.
    """

    export: Callable[[Path, ExportSettings], ExportT]
    bench: Callable[[Path, Limits], BenchT]

    def verify(
        self, run: Run, search: Search, quiet_p95_ms: Callable[[bytes], float]
    ) -> Outcome[ExportT, BenchT]:
        """Export the run, and benchmark its int8 file against the search's budget.

        `quiet_p95_ms` estimates a file's p95 on the device as it was when the search began.
        """
        failure = None
        settings = search.export.model_copy(update={"max_bytes": search.budget.max_bytes})
        try:
            exported = self.export(run.path, settings)
        except GateError as error:  # the .tflite may have passed, and its ONNX or C files not
            exported = cast(ExportT, error.result)
            failure = str(error)
            if not exported.passed:
                return Outcome(run, exported, None, failure)

        limits = Limits(latency_ms=search.budget.latency_ms, max_bytes=search.budget.max_bytes)
        for _ in range(_MAX_MEASUREMENTS):
            try:
                return Outcome(run, exported, self.bench(run.path, limits), failure)
            except LimitsMissedError as error:
                benchmarked = cast(BenchT, error.result)
                reasons = "; ".join(miss.reason for miss in error.misses)
            if _exceeds(_int8_result(benchmarked).bytes, limits.max_bytes):
                break
            # A device that is slow for a while must not cost a model that fits.
            if _exceeds(quiet_p95_ms((run.path / INT8_FILE).read_bytes()), limits.latency_ms):
                break
            logger.info("The device is slower than it was, so the model is measured again.")
        failure = f"The best model found misses its budget: {reasons}."
        return Outcome(run, exported, benchmarked, failure, over_budget=True)


def verify_finalists(
    halving: "SuccessiveHalving", verifier: Verifier[ExportT, BenchT]
) -> Outcome[ExportT, BenchT]:
    """Train out and verify the best finalist that is left, until one passes. Record the winner.

    If every attempt fails, return the last that gave a file.
    """
    attempts: list[tuple[Candidate, Outcome[ExportT, BenchT]]] = []
    budget = halving.search.budget
    failures_left = _MAX_FAILURES
    while failures_left and (finalist := halving.next_best()):
        finalist = halving.finish_training(finalist)
        run = halving.runs.run_of(finalist.shape)
        outcome = verifier.verify(run, halving.search, halving.quiet_p95_ms)
        measured = _with_measurements(finalist, outcome)
        attempts.append((measured, outcome))
        if not measured.dropped:
            halving.save(measured)
            break
        logger.info(f"Dropping {measured.shape}, because {measured.dropped}.")
        if outcome.over_budget and _exceeds(measured.bytes, budget.max_bytes):
            # This costs no attempt: it rules one network out for good, and they are finite.
            halving.replace_oversized(finalist, measured)
            continue
        failures_left -= 1
        if failures_left and _exceeds(measured.p95_ms, budget.latency_ms):
            halving.add_smaller_input(finalist, measured)
        halving.save(measured)
    if not attempts:
        raise GateError("No finalist is left. Start a new search, with a larger budget.")
    with_files = [(finalist, outcome) for finalist, outcome in attempts if outcome.bench]
    winner, outcome = (with_files or attempts)[-1]
    halving.save(winner=winner.shape)
    return outcome


def _exceeds(value: float | None, limit: float | None) -> bool:
    return value is not None and limit is not None and value > limit


def _int8_result(benchmarked: _Benchmarked) -> Result:
    return [result for result in benchmarked.results if result.processor == "CPU"][-1]


def _with_measurements(finalist: Candidate, outcome: Outcome[ExportT, BenchT]) -> Candidate:
    """Replace the proxy's estimates with the real file's figures, and drop it if it failed."""
    if outcome.bench is None:
        return replace(finalist, dropped="its export failed the accuracy gate")
    result = _int8_result(outcome.bench)
    return replace(
        finalist,
        bytes=result.bytes,
        p95_ms=result.latency_ms.p95,
        fits=not outcome.over_budget,
        dropped="its real file is over the budget" if outcome.over_budget else None,
    )
