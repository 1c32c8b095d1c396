"""The benchmarks of a run's current files, grouped into one table for each set-up."""

from collections import defaultdict
from dataclasses import dataclass

from edgecnn.bench.comparison import Result, compare, describe_setup, table
from edgecnn.runs.folder import Run
from edgecnn.runs.records import Benchmark
from edgecnn.storage import file_sha256


@dataclass(frozen=True)
class DeviceTable:
    last: Benchmark  # of the file that ships, if that was measured
    setup: str
    results: list[Result]
    lines: list[list[str]]


def device_tables(run: Run) -> list[DeviceTable]:
    """Newest first. A file that has been replaced takes its benchmarks with it."""
    groups = defaultdict(list)
    for path in run.model_files():
        for b in run.benchmarks(file_sha256(path)):
            groups[b.device, b.machine.model, b.measurement.threads, b.photos].append(b)
    tables = []
    for group in sorted(groups.values(), key=lambda group: group[-1].created, reverse=True):
        last, baseline = group[-1], group[-1].baseline
        accuracy = baseline.accuracy if baseline else None
        results = compare([benchmark.measurement for benchmark in group], accuracy)
        lines = table(results, accuracy, baseline.accuracy_interval if baseline else None)
        tables.append(DeviceTable(last, describe_setup(last.machine, results), results, lines))
    return tables
