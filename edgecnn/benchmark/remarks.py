"""What a user should know about a benchmark, beside its table."""

from collections import defaultdict
from collections.abc import Sequence

from edgecnn.benchmark.results import EMULATION_CAVEAT, Result, display_names
from edgecnn.text import counted, milliseconds, percent


def timing_warnings(results: Sequence[Result]) -> list[str]:
    """Reasons not to take the figures as they stand. Of one device."""
    lines = [EMULATION_CAVEAT] if results[0].emulated else []
    if flags := sorted({flag for result in results for flag in result.conditions.flags}):
        lines.append(
            f"{results[0].device} was slowed during this run ({', '.join(flags)}), so these times "
            "are not its best. `edgecnn device check` gives the fix."
        )
    unstable = [result for result in results if result.unstable and not result.emulated]
    for result in unstable[:1]:
        medians = ", ".join(map(milliseconds, result.process_medians_ms))
        others = f", like {counted(len(unstable) - 1, 'other')}" if unstable[1:] else ""
        lines.append(
            f"The timing of {result.name} is unstable{others}: its processes' medians were "
            f"{medians} ms, and its p95 {milliseconds(result.latency_ms.p95)}. Stop other work on "
            "the device, set its governor to performance, and run again."
        )
    return lines


def device_remarks(results: Sequence[Result], board: str | None) -> list[str]:
    """Of one device."""
    lines = []
    for name, result in zip(display_names(results), results, strict=True):
        swept = sum(other.file == result.file for other in results) > 1
        if swept and result.threads == result.best_threads:
            lines.append(f"By p95, {name} is best with {counted(result.threads, 'thread')}.")
        if result.sustained:
            first, last = result.sustained[0], result.sustained[-1]
            heat = "The temperature is unknown."
            if first.celsius is not None and last.celsius is not None:
                heat = f"The temperature went from {first.celsius:.0f} to {last.celsius:.0f} °C."
            lines.append(
                f"Over {last.seconds / 60:.3g} minutes, the p50 of {name} went from "
                f"{milliseconds(first.p50_ms)} to {milliseconds(last.p50_ms)} ms. {heat}"
            )
    for rails in dict.fromkeys(r.conditions.rails for r in results if r.conditions.energy_mj):
        lines.append(f"Energy is for one inference, idle draw included, from {rails}.")
    if engines := [f"{r.name} in {r.precision}" for r in results if r.processor == "GPU"]:
        lines.append(f"TensorRT ran {' and '.join(engines)}, with the copies to and from the GPU.")
    elif board == "jetson":
        lines.append("TFLite runs on a Jetson's CPU. For its GPU, export the run with --onnx.")
    if any(r.delegate == "none" and r.precision == "int8" for r in results):
        lines.append("int8 ran without XNNPACK, which is several times slower.")
    return lines


def ops_by_kind_table(result: Result) -> list[list[str]]:
    kinds = defaultdict(list)
    for op in result.ops:
        kinds[op.kind].append(op.ms)
    total = sum(op.ms for op in result.ops) or 1
    rows = [
        [kind, str(len(own)), f"{sum(own):.3f}", percent(sum(own) / total)]
        for kind, own in sorted(kinds.items(), key=lambda pair: -sum(pair[1]))
    ]
    return [["Kernel", "Ops", "ms", "Share"], *rows]


def ops_in_order_table(result: Result) -> list[list[str]]:
    total = sum(op.ms for op in result.ops) or 1
    rows = [
        [f"{number}. {op.kind}", f"{op.ms:.3f}", percent(op.ms / total)]
        for number, op in enumerate(result.ops, 1)
    ]
    return [["Op", "ms", "Share"], *rows]
