"""What goes beside a benchmark's table: warnings, remarks and the profile of each op."""

from collections import defaultdict
from collections.abc import Sequence

from edgecnn.benchmark.results import Result, display_names
from edgecnn.runtime.text import counted, milliseconds, percent

EMULATION_CAVEAT = (
    "This device is emulated. Its accuracy is real; its times and memory say nothing about a board."
)


def timing_warnings(results: Sequence[Result]) -> list[str]:
    """Return the reasons not to trust one device's timings: emulation, throttling and noise."""
    lines = [EMULATION_CAVEAT] if results[0].emulated else []
    flags = sorted({flag for result in results for flag in result.conditions.flags})
    if flags:
        lines.append(
            f"{results[0].device} was slowed during this run ({', '.join(flags)}), so these times "
            "are not its best. `edgecnn device check` gives the fix."
        )
    unstable = [result for result in results if result.unstable and not result.emulated]
    if unstable:
        lines.append(_describe_instability(unstable))
    return lines


def device_remarks(results: Sequence[Result], board: str | None) -> list[str]:
    """Explain one device's results: the best thread count, sustained runs, energy and the GPU."""
    lines = []
    for name, result in zip(display_names(results), results, strict=True):
        has_several_thread_counts = sum(other.file == result.file for other in results) > 1
        if has_several_thread_counts and result.threads == result.best_threads:
            threads = counted(result.threads, "thread")
            lines.append(f"{name} has its lowest p95 latency with {threads}.")
        if result.sustained:
            lines.append(_describe_sustained_run(name, result))
    with_energy = [result.conditions for result in results if result.conditions.energy_mj]
    for rails in dict.fromkeys(conditions.rails for conditions in with_energy):
        lines.append(f"Energy is for one inference, and includes idle power. It is from {rails}.")
    if engines := [f"{r.name} in {r.precision}" for r in results if r.processor == "GPU"]:
        lines.append(
            f"TensorRT ran {' and '.join(engines)}. Its times include the copies to and from "
            "the GPU."
        )
    elif board == "jetson":
        lines.append("TFLite runs on a Jetson's CPU. For its GPU, export the run with --onnx.")
    if any(r.delegate == "none" and r.precision == "int8" for r in results):
        lines.append("int8 ran without XNNPACK, which is several times slower.")
    return lines


def ops_by_kind_table(result: Result) -> list[list[str]]:
    """Total the time of each kind of kernel, and put the slowest first."""
    times_by_kind = defaultdict(list)
    for op in result.ops:
        times_by_kind[op.kind].append(op.ms)
    total_ms = sum(op.ms for op in result.ops) or 1
    rows = [
        [kind, str(len(times_ms)), f"{sum(times_ms):.3f}", percent(sum(times_ms) / total_ms)]
        for kind, times_ms in sorted(times_by_kind.items(), key=lambda pair: -sum(pair[1]))
    ]
    return [["Kernel", "Ops", "ms", "Share"], *rows]


def ops_in_order_table(result: Result) -> list[list[str]]:
    """List the time of every op, in the order that they run."""
    total_ms = sum(op.ms for op in result.ops) or 1
    rows = [
        [f"{number}. {op.kind}", f"{op.ms:.3f}", percent(op.ms / total_ms)]
        for number, op in enumerate(result.ops, 1)
    ]
    return [["Op", "ms", "Share"], *rows]


def _describe_instability(unstable: Sequence[Result]) -> str:
    example = unstable[0]
    opening = f"The timing of {example.name} is unstable. Its"
    if len(unstable) > 1:
        opening = f"{len(unstable)} timings are unstable. For {example.name}, the"
    medians = ", ".join(map(milliseconds, example.process_medians_ms))
    return (
        f"{opening} median latency in separate processes was {medians} ms, and the p95 was "
        f"{milliseconds(example.latency_ms.p95)} ms. Stop other work on the device, set its CPU "
        "governor to performance, and run again."
    )


def _describe_sustained_run(name: str, result: Result) -> str:
    first = result.sustained[0]
    last = result.sustained[-1]
    heat = "The temperature is unknown."
    if first.celsius is not None and last.celsius is not None:
        heat = f"The temperature went from {first.celsius:.0f} to {last.celsius:.0f} °C."
    return (
        f"Over {last.seconds / 60:.3g} minutes, the p50 latency of {name} went from "
        f"{milliseconds(first.p50_ms)} to {milliseconds(last.p50_ms)} ms. {heat}"
    )
