"""Several runs side by side: what each one's accuracy costs in size, arithmetic, time and data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edgecnn.reports.devices import device_tables
from edgecnn.reports.pages import write_page
from edgecnn.runs.assessment import assess_run, shipped_scores
from edgecnn.runs.folder import Run
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import counted, file_size, milliseconds, percent, printable
from edgecnn.tasks.assessment import Assessment
from edgecnn.tasks.named_metrics import Terms


@dataclass(frozen=True)
class RunSummary:
    """One run's accuracy and costs."""

    name: str
    model: str
    accuracy: float  # in full precision, on its own test photos
    accuracy_interval: tuple[float, float]
    int8_accuracy: float | None  # on the same photos, once it has been exported
    parameters: int
    macs: int
    latency_ms: float | None
    training_photos: int
    bytes: int | None
    assessment: Assessment


@dataclass(frozen=True)
class RunsComparison:
    """Several runs, with the most accurate first."""

    entries: tuple[RunSummary, ...]
    latency_of: str  # the one setup that every latency is from
    same_test_photos: bool
    terms: Terms


class _Setup(NamedTuple):
    """How a latency was measured."""

    realism: int  # 0: the training framework, 1: at export, 2: a benchmark, 3: one on a board
    description: str


def compare_runs(runs: Sequence[Run]) -> RunsComparison:
    """Summarise runs of one task, taking all their latencies from one setup."""
    terms, *others = {run.baseline().scores.terms for run in runs}
    if others:
        raise InputError("Classifiers and detectors have no figure in common. Name one kind.")
    latencies_by_run = [_latencies(run) for run in runs]
    # The setup that covers the most runs; of those, the one nearest to a board's own figure.
    counts = Counter(setup for latencies in latencies_by_run for setup in latencies)
    setup = max(counts, key=lambda setup: (counts[setup], setup.realism))
    names = [run.path.resolve().name for run in runs]
    if len({*names}) < len(names):
        names = [str(run.path) for run in runs]
    entries = [
        _summarise(run, printable(name), latencies.get(setup))
        for run, name, latencies in zip(runs, names, latencies_by_run, strict=True)
    ]
    test_sets = {
        frozenset((e.sha256, e.label) for e in run.manifest().in_split("test")) for run in runs
    }
    return RunsComparison(
        tuple(sorted(entries, key=lambda e: -e.accuracy)),
        setup.description,
        len(test_sets) == 1,
        terms,
    )


def write_runs_comparison(page: Path, comparison: RunsComparison) -> None:
    """Write the page that plots each run's accuracy against its costs."""
    write_page(page, "runs_comparison.html", comparison=comparison, lines=runs_table(comparison))


def runs_table(comparison: RunsComparison) -> list[list[str]]:
    """Tabulate the runs, for the terminal and the page."""
    header = [
        "Run",
        "Model",
        comparison.terms.heading,
        "int8",
        "Parameters",
        "MACs",
        "Latency, ms",
        "Photos",
        "File",
        "Grade",
    ]
    return [header] + [
        [
            entry.name,
            entry.model,
            percent(entry.accuracy),
            percent(entry.int8_accuracy),
            f"{entry.parameters:,}",
            f"{entry.macs / 1e6:,.1f} M",
            milliseconds(entry.latency_ms),
            f"{entry.training_photos:,}",
            file_size(entry.bytes),
            entry.assessment.grade,
        ]
        for entry in comparison.entries
    ]


def _summarise(run: Run, name: str, latency_ms: float | None) -> RunSummary:
    record = run.record()
    baseline = run.baseline()
    export = run.shipped_export()
    file = export.files[-1] if export else None
    scores = shipped_scores(run, export) if export and file and file.precision == "int8" else None
    return RunSummary(
        name=name,
        model=record.imported_from or f"{record.settings.model}, {record.preprocessing.width} px",
        accuracy=baseline.scores.accuracy,
        accuracy_interval=baseline.scores.accuracy_interval,
        int8_accuracy=scores.accuracy if scores else None,
        parameters=baseline.parameters,
        macs=baseline.macs,
        latency_ms=latency_ms,
        training_photos=len(run.manifest().in_split("train")),
        bytes=file.bytes if file else None,
        assessment=assess_run(run),
    )


def _latencies(run: Run) -> dict[_Setup, float]:
    """Return the run's median latency in each setup that it has, except emulated ones."""
    baseline = run.baseline()
    export = run.shipped_export()
    latencies = {_Setup(0, f"{baseline.framework}, {baseline.hardware}"): baseline.latency_ms.p50}
    if not export:
        return latencies
    file = export.files[-1]
    if file.host_ms:
        description = f"the {file.precision} file on {export.host}, at export"
        latencies[_Setup(1, description)] = file.host_ms
    for table in reversed(device_tables(run)):
        for result in table.results:
            if result.sha256 == file.sha256 and not result.emulated:
                place = f"{result.device} ({table.machine.model})"
                setup = f"the {file.precision} file on {place}, {counted(result.threads, 'thread')}"
                latencies[_Setup(3 if table.machine.board else 2, setup)] = result.latency_ms.p50
    return latencies
