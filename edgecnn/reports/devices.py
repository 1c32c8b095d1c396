"""Benchmarks as pages show them: one table for each device and set of photos."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgecnn.benchmark.results import (
    HostBaseline,
    Result,
    describe_setup,
    make_results,
    results_table,
)
from edgecnn.reports.pages import write_page
from edgecnn.runs.benchmarks import Benchmark
from edgecnn.runs.folder import Run
from edgecnn.runtime.machine import Machine
from edgecnn.storage import file_sha256
from edgecnn.tasks.assessment import Assessment


@dataclass(frozen=True)
class DeviceTable:
    """The results from one device, on one set of photos."""

    machine: Machine
    results: list[Result]
    baseline: HostBaseline
    benchmarks: Sequence[Benchmark] = ()  # behind the results, where a run keeps them

    @property
    def setup(self) -> str:
        return describe_setup(self.machine, self.results)

    @property
    def lines(self) -> list[list[str]]:
        return results_table(self.results, self.baseline)


@dataclass(frozen=True)
class Headline:
    """The benchmark that the top of a report quotes."""

    benchmark: Benchmark
    result: Result


def device_tables(run: Run) -> list[DeviceTable]:
    """Tabulate the benchmarks of the files that a run holds now, with the newest table first."""
    groups = defaultdict(list)
    for path in (*run.model_files(), *run.onnx_files()):
        benchmarks = run.benchmarks(file_sha256(path))
        for benchmark in sorted(benchmarks, key=lambda b: b.measurement.threads):
            groups[benchmark.device, benchmark.machine.model, benchmark.photos].append(benchmark)
    tables = []
    for group in sorted(groups.values(), key=lambda g: max(b.created for b in g), reverse=True):
        last = group[-1]
        baseline = HostBaseline.of(last.baseline)
        measurements = [benchmark.measurement for benchmark in group]
        results = make_results(measurements, baseline.accuracy, last.device, last.machine)
        tables.append(DeviceTable(last.machine, results, baseline, group))
    return tables


def headline(tables: Sequence[DeviceTable], sha256: str) -> Headline | None:
    """Choose a file's figures from the fullest test, and from real hardware where there is any."""
    candidates = [
        Headline(benchmark, result)
        for table in tables
        for benchmark, result in zip(table.benchmarks, table.results, strict=True)
        if result.sha256 == sha256 and result.threads == result.best_threads
    ]
    return max(
        candidates,
        key=lambda h: (h.benchmark.whole_test_split, not h.result.emulated),
        default=None,
    )


def combined_table(tables: Sequence[DeviceTable]) -> DeviceTable | None:
    """Join the devices that scored the same photos as the newest did, if there are several."""
    photos = [table.benchmarks[0].photos if table.benchmarks else None for table in tables]
    same = [table for table, digest in zip(tables, photos, strict=True) if digest == photos[0]]
    best = [r for table in same for r in table.results if r.threads == r.best_threads]
    return DeviceTable(same[0].machine, best, same[0].baseline) if same[1:] else None


def write_benchmark_page(
    page: Path,
    machines: Mapping[str, Machine],
    results: Sequence[Result],
    baseline: HostBaseline,
    assessments: Mapping[str, Assessment],
) -> None:
    """Write a page for benchmarks that do not belong to one run."""
    tables = [
        DeviceTable(machine, [result for result in results if result.device == name], baseline)
        for name, machine in machines.items()
    ]
    write_page(
        page, "bench.html", devices=tables, together=combined_table(tables), assessments=assessments
    )
