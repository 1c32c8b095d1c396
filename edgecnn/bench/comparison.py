"""Files measured on one device, side by side. The terminal and the report show the same table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgecnn.runs.records import Measurement
from edgecnn.runtime.machine import Machine
from edgecnn.runtime.timing import Latency
from edgecnn.text import NOT_MEASURED, counted, file_size, milliseconds, percent, points, times


@dataclass(frozen=True)
class Result:
    file: str
    sha256: str
    precision: str
    bytes: int
    accuracy: float | None
    accuracy_interval: tuple[float, float] | None
    top5_accuracy: float | None
    # Against the baseline, or without one against the first float file.
    accuracy_change: float | None
    images: int | None
    latency_ms: Latency
    # Of p50, against the first float file on the same device: never across machines.
    speedup: float | None
    load_ms: float
    peak_rss_bytes: int | None
    threads: int
    runtime: str
    delegate: str


def compare(measurements: Sequence[Measurement], baseline_accuracy: float | None) -> list[Result]:
    first_float = next((m for m in measurements if m.precision == "float32"), None)
    reference = baseline_accuracy
    if reference is None and first_float and first_float.scores:
        reference = first_float.scores.accuracy
    return [
        Result(
            file=m.file,
            sha256=m.sha256,
            precision=m.precision,
            bytes=m.bytes,
            accuracy=m.scores.accuracy if m.scores else None,
            accuracy_interval=m.scores.accuracy_interval if m.scores else None,
            top5_accuracy=m.scores.top5_accuracy if m.scores else None,
            accuracy_change=(
                m.scores.accuracy - reference if m.scores and reference is not None else None
            ),
            images=m.scores.images if m.scores else None,
            latency_ms=m.latency_ms,
            speedup=first_float.latency_ms.p50 / m.latency_ms.p50 if first_float else None,
            load_ms=m.load_ms,
            peak_rss_bytes=m.peak_rss_bytes,
            threads=m.threads,
            runtime=m.runtime,
            delegate=m.delegate,
        )
        for m in measurements
    ]


def table(
    results: Sequence[Result], accuracy: float | None, interval: tuple[float, float] | None
) -> list[list[str]]:
    """A header, then a row for each figure. The baseline, if there is one, is the first column."""
    rows: list[tuple[str, str, Callable[[Result], str]]] = [
        ("Precision", "float32", lambda r: r.precision),
        ("Accuracy", percent(accuracy), lambda r: percent(r.accuracy)),
        ("95% interval", span(interval), lambda r: span(r.accuracy_interval)),
        ("Change, points", "", lambda r: points(r.accuracy_change)),
        ("Latency p50, ms", "", lambda r: milliseconds(r.latency_ms.p50)),
        ("Latency p95, ms", "", lambda r: milliseconds(r.latency_ms.p95)),
        ("Latency p99, ms", "", lambda r: milliseconds(r.latency_ms.p99)),
        ("Speed-up", "", lambda r: times(r.speedup)),
        ("Load time, ms", "", lambda r: milliseconds(r.load_ms)),
        ("Peak memory", "", lambda r: file_size(r.peak_rss_bytes)),
        ("File size", "", lambda r: file_size(r.bytes)),
        ("Delegate", "", lambda r: r.delegate),
    ]
    names = [Path(result.file).name for result in results]
    if len(set(names)) < len(names):
        names = [result.file for result in results]
    lines = [["", "Host baseline", *names]]
    lines += [[title, baseline, *map(cell, results)] for title, baseline, cell in rows]
    return lines if accuracy is not None else [[line[0], *line[2:]] for line in lines]


def span(interval: tuple[float, float] | None) -> str:
    return f"{100 * interval[0]:.1f}–{interval[1]:.1%}" if interval else NOT_MEASURED


def describe_setup(machine: Machine, results: Sequence[Result]) -> str:
    images = max(result.images or 0 for result in results)
    scored = counted(images, "test photo") if images else "timed only"
    return (
        f"{machine.model}, {machine.machine}, {results[0].runtime} on the CPU, "
        f"{counted(results[0].threads, 'thread')}; {scored}"
    )


EMULATION_CAVEAT = (
    "This device is emulated. Its accuracy is real; its times and memory say nothing about a board."
)
