"""Several runs side by side: what each one's accuracy costs in size, arithmetic, time and data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgecnn.reports.devices import device_tables
from edgecnn.reports.pages import write_page
from edgecnn.runs.assessment import assess_run, shipped_scores
from edgecnn.runs.folder import Run
from edgecnn.runtime.errors import InputError
from edgecnn.tasks.assessment import Assessment
from edgecnn.tasks.named_metrics import Terms
from edgecnn.text import counted, file_size, milliseconds, percent, printable


@dataclass(frozen=True)
class RunSummary:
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
    entries: tuple[RunSummary, ...]
    latency_of: str  # the one setup that every latency is from
    same_test_photos: bool
    terms: Terms


def compare_runs(runs: Sequence[Run]) -> RunsComparison:
    terms, *others = {run.baseline().scores.terms for run in runs}
    if others:
        raise InputError("Classifiers and detectors have no figure in common. Name one kind.")
    latencies = [_latencies(run) for run in runs]
    # The setup that covers the most runs; of those, the one nearest to a board's own figure.
    counts = Counter(setup for own in latencies for setup in own)
    setup = max(counts, key=lambda own: (counts[own], own[0]))
    names = [run.path.resolve().name for run in runs]
    if len({*names}) < len(names):
        names = [str(run.path) for run in runs]
    entries = [
        _entry(run, printable(name), own.get(setup))
        for run, name, own in zip(runs, names, latencies, strict=True)
    ]
    tests = {
        frozenset((e.sha256, e.label) for e in run.manifest().in_split("test")) for run in runs
    }
    return RunsComparison(
        tuple(sorted(entries, key=lambda e: -e.accuracy)), setup[1], len(tests) == 1, terms
    )


def write_runs_comparison(page: Path, survey: RunsComparison) -> None:
    write_page(page, "survey.html", survey=survey, lines=runs_table(survey))


def runs_table(survey: RunsComparison) -> list[list[str]]:
    header = [
        "Run",
        "Model",
        survey.terms.heading,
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
        for entry in survey.entries
    ]


def _entry(run: Run, name: str, latency_ms: float | None) -> RunSummary:
    record, baseline, export = run.record(), run.baseline(), run.shipped_export()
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


def _latencies(run: Run) -> dict[tuple[int, str], float]:
    """By how telling each setup is, and its description. Emulated times are left out."""
    baseline, export = run.baseline(), run.shipped_export()
    found = {(0, f"{baseline.framework}, {baseline.hardware}"): baseline.latency_ms.p50}
    if not export:
        return found
    file = export.files[-1]
    if file.host_ms:
        found[1, f"the {file.precision} file on {export.host}, at export"] = file.host_ms
    for table in reversed(device_tables(run)):
        for result in table.results:
            if result.sha256 == file.sha256 and not result.emulated:
                place = f"{result.device} ({table.machine.model})"
                setup = f"the {file.precision} file on {place}, {counted(result.threads, 'thread')}"
                found[2 + bool(table.machine.board), setup] = result.latency_ms.p50
    return found
