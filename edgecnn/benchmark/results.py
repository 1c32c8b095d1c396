"""The results of a benchmark, and the table that both the terminal and the pages show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Self

from edgecnn.results import short_repr
from edgecnn.runs.benchmarks import Conditions, Measurement, OpTime, SustainedPeriod
from edgecnn.runtime.machine import Machine
from edgecnn.runtime.text import counted, file_size, milliseconds, percent, points, span, times
from edgecnn.runtime.timing import Latency
from edgecnn.tasks.named_metrics import Metric, Terms, metrics_of
from edgecnn.tasks.scores import Scores

_UNKNOWN = "unknown"
# A timing is unstable past either ratio: of the slowest process's median to the fastest's, or of
# the p95 to the p50.
_MAX_MEDIAN_RATIO = 1.1
_MAX_TAIL_RATIO = 2.0
_MAX_FILES_IN_COLUMNS = 3


@dataclass(frozen=True)
class Result:
    """The figures of one file on one device, at one thread count."""

    device: str
    emulated: bool
    file: str
    sha256: str
    precision: str
    bytes: int
    accuracy: float | None
    accuracy_interval: tuple[float, float] | None
    top5_accuracy: float | None
    map50: float | None  # a detector's. Its `accuracy` is the same
    map50_95: float | None
    # Against the baseline, or without one against the first float file.
    accuracy_change: float | None
    images: int | None
    latency_ms: Latency
    frame_ms: Latency | None
    process_medians_ms: tuple[float, ...]
    unstable: bool
    # Of p50, against the first float file with the same device and threads.
    speedup: float | None
    load_ms: float | None
    peak_rss_bytes: int | None
    threads: int
    best_threads: int  # by p95, of those that this file was tried with on this device
    processor: str
    runtime: str
    delegate: str
    conditions: Conditions
    sustained: tuple[SustainedPeriod, ...]
    ops: tuple[OpTime, ...]

    @property
    def name(self) -> str:
        return Path(self.file).name

    @property
    def terms(self) -> Terms:
        return metrics_of(self).terms

    @property
    def place(self) -> str:
        return f"{self.device} (emulated)" if self.emulated else self.device

    def __repr__(self) -> str:
        return short_repr(
            self,
            file=self.name,
            device=self.place,
            threads=self.threads,
            accuracy=self.accuracy,
            p95_ms=self.latency_ms.p95,
        )


@dataclass(frozen=True)
class HostBaseline:
    """The first run's full-precision model on the same photos. Empty for files without a run."""

    accuracy: float | None = None
    accuracy_interval: tuple[float, float] | None = None
    latency_ms: Latency | None = None
    hardware: str | None = None
    map50: float | None = None
    map50_95: float | None = None

    @classmethod
    def of(cls, scores: Scores | None) -> Self:
        if scores is None:
            return cls()
        return cls(
            scores.accuracy, scores.accuracy_interval, map50=scores.map50, map50_95=scores.map50_95
        )


def make_results(
    measurements: Sequence[Measurement],
    baseline_accuracy: float | None,
    device: str,
    machine: Machine,
) -> list[Result]:
    """Turn one device's measurements into results, each compared with the float model."""
    float_runs = [m for m in measurements if (m.precision, m.processor) == ("float32", "CPU")]
    if baseline_accuracy is None and float_runs and float_runs[0].scores:
        baseline_accuracy = float_runs[0].scores.accuracy
    shared_fields = {field.name for field in fields(Result)}
    shared_fields &= {field.name for field in fields(Measurement)}

    def make_result(measurement: Measurement) -> Result:
        scores = measurement.scores
        accuracy_change = None
        if scores and baseline_accuracy is not None:
            accuracy_change = scores.accuracy - baseline_accuracy
        float_run = next((m for m in float_runs if m.threads == measurement.threads), None)
        same_file = [m for m in measurements if m.file == measurement.file]
        return Result(
            **{name: getattr(measurement, name) for name in shared_fields},
            device=device,
            emulated=machine.emulated,
            accuracy=scores.accuracy if scores else None,
            accuracy_interval=scores.accuracy_interval if scores else None,
            top5_accuracy=scores.top5_accuracy if scores else None,
            map50=scores.map50 if scores else None,
            map50_95=scores.map50_95 if scores else None,
            accuracy_change=accuracy_change,
            images=scores.images if scores else None,
            unstable=_is_unstable(measurement),
            speedup=float_run.latency_ms.p50 / measurement.latency_ms.p50 if float_run else None,
            best_threads=min(same_file, key=lambda m: m.latency_ms.p95).threads,
        )

    return [make_result(measurement) for measurement in measurements]


def _is_unstable(measurement: Measurement) -> bool:
    medians = measurement.process_medians_ms or (1,)
    latency = measurement.latency_ms
    processes_disagree = max(medians) > _MAX_MEDIAN_RATIO * min(medians)
    return processes_disagree or latency.p95 > _MAX_TAIL_RATIO * latency.p50


def results_table(results: Sequence[Result], host: HostBaseline) -> list[list[str]]:
    """Lay results out as a header and rows. A few files get a column each, and many a row each."""
    setups = {(result.device, result.threads, result.processor) for result in results}
    if len(results) > _MAX_FILES_IN_COLUMNS or len(setups) > 1:
        return _row_for_each_result(results, host)
    return _column_for_each_result(results, host)


def _column_for_each_result(results: Sequence[Result], host: HostBaseline) -> list[list[str]]:
    # A row's title, its cell for the baseline, and how to make its cell for a result.
    rows: list[tuple[str, str, Callable[[Result], str]]] = [
        ("Precision", "float32", lambda r: r.precision),
        (results[0].terms.heading, percent(host.accuracy), lambda r: percent(r.accuracy)),
        ("95% interval", span(host.accuracy_interval), lambda r: span(r.accuracy_interval)),
        ("Change, points", "", lambda r: points(r.accuracy_change)),
        ("Latency p50, ms", "", lambda r: milliseconds(r.latency_ms.p50)),
        ("Latency p95, ms", "", lambda r: milliseconds(r.latency_ms.p95)),
        ("Latency p99, ms", "", lambda r: milliseconds(r.latency_ms.p99)),
        ("Whole frame p50, ms", "", _frame_p50),
        ("Speed-up", "", lambda r: times(r.speedup)),
        ("Load time, ms", "", lambda r: milliseconds(r.load_ms)),
        ("Peak memory", "", lambda r: file_size(r.peak_rss_bytes)),
        ("File size", "", lambda r: file_size(r.bytes)),
        ("Delegate", "", lambda r: r.delegate),
        ("Throttling", "", _throttling),
        ("Highest temperature", "", lambda r: _sensor_value(r.conditions.celsius, "{:.0f} °C")),
    ]
    rows[4:4] = [
        (metric.name, percent(metric.of(host)), partial(_metric_cell, metric))
        for metric in metrics_of(results[0]).secondary
    ]
    if any(r.conditions.megahertz for r in results):
        rows.append(
            ("Lowest clock", "", lambda r: _sensor_value(r.conditions.megahertz, "{:.0f} MHz"))
        )
    if any(r.conditions.energy_mj for r in results):
        rows.append(("Energy, mJ", "", lambda r: milliseconds(r.conditions.energy_mj)))
    lines = [["", "Host baseline", *display_names(results)]]
    lines += [[title, baseline, *map(cell, results)] for title, baseline, cell in rows]
    return lines if host.accuracy is not None else [[line[0], *line[2:]] for line in lines]


def _row_for_each_result(results: Sequence[Result], host: HostBaseline) -> list[list[str]]:
    heading = results[0].terms.heading
    secondary = metrics_of(results[0]).secondary
    columns: dict[str, Callable[[Result], str]] = {
        "Device": lambda r: r.place,
        "Runs on": lambda r: "GPU" if r.processor == "GPU" else f"CPU × {r.threads}",
        heading: lambda r: percent(r.accuracy),
        **{metric.name: partial(_metric_cell, metric) for metric in secondary},
        "p50, ms": lambda r: milliseconds(r.latency_ms.p50),
        "p95, ms": lambda r: milliseconds(r.latency_ms.p95),
        "Frame, ms": _frame_p50,
        "Memory": lambda r: file_size(r.peak_rss_bytes),
        "Energy, mJ": lambda r: milliseconds(r.conditions.energy_mj),
        "Throttling": _throttling,
    }
    if len({r.device for r in results}) == 1:
        del columns["Device"]
    if not any(r.conditions.energy_mj for r in results):
        del columns["Energy, mJ"]
    baseline_cells = {heading: percent(host.accuracy)}
    baseline_cells |= {metric.name: percent(metric.of(host)) for metric in secondary}
    baseline = [baseline_cells.get(title, "") for title in columns]
    rows = [
        [name, *(cell(result) for cell in columns.values())]
        for name, result in zip(display_names(results), results, strict=True)
    ]
    return [
        ["File", *columns],
        *([] if host.accuracy is None else [["Host baseline", *baseline]]),
        *rows,
    ]


def display_names(results: Sequence[Result]) -> list[str]:
    """Name each result by its file's name, or by its path if two files share a name."""
    unique = len({r.name for r in results}) == len({r.file for r in results})
    return [r.name if unique else r.file for r in results]


def _throttling(result: Result) -> str:
    if result.conditions.throttled is None:
        return _UNKNOWN
    return ", ".join(result.conditions.flags).upper() or "none"


def describe_setup(machine: Machine, results: Sequence[Result]) -> str:
    """Describe the machine, the runtime, the threads and the photos in one line."""
    images = max(result.images or 0 for result in results)
    scored = counted(images, "test photo") if images else "timed only"
    runtimes = " and ".join(dict.fromkeys(f"{r.runtime} on the {r.processor}" for r in results))
    counts = {result.threads for result in results}
    threads = f", {counted(min(counts), 'thread')}" if len(counts) == 1 else ""
    return f"{machine.model}, {machine.machine}, {runtimes}{threads}; {scored}"


def _metric_cell(metric: Metric, result: Result) -> str:
    return percent(metric.of(result))


def _frame_p50(result: Result) -> str:
    return milliseconds(result.frame_ms.p50 if result.frame_ms else None)


def _sensor_value(value: float | None, pattern: str) -> str:
    return _UNKNOWN if value is None else pattern.format(value)
