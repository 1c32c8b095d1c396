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
    benchmark: Benchmark
    result: Result


def device_tables(run: Run) -> list[DeviceTable]:
    """Newest first. A file that has been replaced takes its benchmarks with it."""
    groups = defaultdict(list)
    for path in (*run.model_files(), *run.onnx_files()):
        for b in sorted(run.benchmarks(file_sha256(path)), key=lambda b: b.measurement.threads):
            groups[b.device, b.machine.model, b.photos].append(b)
    tables = []
    for group in sorted(groups.values(), key=lambda g: max(b.created for b in g), reverse=True):
        last, baseline = group[-1], HostBaseline.of(group[-1].baseline)
        results = make_results(
            [b.measurement for b in group], baseline.accuracy, last.device, last.machine
        )
        tables.append(DeviceTable(last.machine, results, baseline, group))
    return tables


def headline(tables: Sequence[DeviceTable], sha256: str) -> Headline | None:
    """The file's figures from the fullest test, and from a real machine where there is one."""
    found = [
        Headline(benchmark, result)
        for own in tables
        for benchmark, result in zip(own.benchmarks, own.results, strict=True)
        if result.sha256 == sha256 and result.threads == result.best_threads
    ]
    return max(
        found, key=lambda h: (h.benchmark.whole_test_split, not h.result.emulated), default=None
    )


def together(tables: Sequence[DeviceTable]) -> DeviceTable | None:
    """The devices that scored the same photos as the newest did, if there are several."""
    photos = [own.benchmarks[0].photos if own.benchmarks else None for own in tables]
    same = [own for own, digest in zip(tables, photos, strict=True) if digest == photos[0]]
    best = [r for own in same for r in own.results if r.threads == r.best_threads]
    return DeviceTable(same[0].machine, best, same[0].baseline) if same[1:] else None


def write_benchmark_page(
    page: Path,
    machines: Mapping[str, Machine],
    results: Sequence[Result],
    baseline: HostBaseline,
    assessments: Mapping[str, Assessment],
) -> None:
    tables = [
        DeviceTable(machine, [result for result in results if result.device == name], baseline)
        for name, machine in machines.items()
    ]
    write_page(
        page, "bench.html", devices=tables, together=together(tables), assessments=assessments
    )
