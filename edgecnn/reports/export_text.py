"""What a user should know about an export. The terminal and the page say the same."""

from edgecnn.runs.exports import AbstentionRecord, Export
from edgecnn.settings import METHODS
from edgecnn.tasks.gate import GATE_OFF, Verdict
from edgecnn.text import counted, file_size, listed, milliseconds, percent, points


def against_float(verdict: Verdict) -> str:
    def both(after: float, before: float) -> str:
        return (
            f"{percent(after)} against float's {percent(before)} ({points(after - before)} points)"
        )

    after, before = verdict.candidate, verdict.reference
    text = both(after.accuracy, before.accuracy)
    secondary = [
        f"{metric.name} {both(metric.of(after) or 0, metric.of(before) or 0)}"
        for metric in after.metrics.secondary
    ]
    return " and ".join([f"{after.terms.accuracy} {text}", *secondary]) if secondary else text


def export_remarks(export: Export) -> list[str]:
    original, shipped, settings = export.files[0], export.files[-1], export.settings
    remarks = []
    if export.method:
        rung = f"rung {list(METHODS).index(export.method) + 1}, {METHODS[export.method]}"
        if settings.method != "auto":
            remarks.append(f"As asked, this is {rung}.")
        elif settings.max_drop >= GATE_OFF:
            remarks.append(f"No repair was tried: this is {rung}.")
        elif export.rungs[-1].holds:
            remarks.append(f"It holds at {rung}.")
        else:
            remarks.append(
                f"No rung was clearly within --max-drop. The closest to float is {rung}."
            )
    if export.swapped:
        remarks.append(f"The activations after {listed(export.swapped)} are now ReLUs.")
    if settings.prune:
        remarks.append(
            f"Pruning took it from {export.original_macs / 1e6:.1f} M to "
            f"{export.macs / 1e6:.1f} M multiply-accumulates."
        )
    if export.reduced:
        remarks.append(f"Before conversion it scored {percent(export.reduced.candidate.accuracy)}.")
    if settings.sparsity or settings.clusters:
        remarks.append(
            f"Its {file_size(shipped.bytes)} compress to {file_size(shipped.compressed_bytes)} "
            "with gzip. Sparsity and clustering shrink the download, and not the latency."
        )
    if shipped.precision == "int8" and shipped.host_ms and original.host_ms:
        times = (
            f"{milliseconds(shipped.host_ms)} ms against float's {milliseconds(original.host_ms)}"
        )
        if shipped.host_ms > original.host_ms:
            remarks.append(
                f"On this machine ({export.host}) int8 is slower than float: {times}. "
                "A board may differ, so measure there."
            )
        else:
            remarks.append(f"On this machine ({export.host}) it takes {times}.")
    return remarks


def unsure_remarks(unsure: AbstentionRecord) -> list[str]:
    rule = f"It is unsure below a score of {unsure.threshold:.2f}"
    target = f"{100 * unsure.target_precision:g}% precision"
    remarks = [
        f"{rule}, chosen on validation photos for {target}."
        if unsure.confirmed
        else f"{rule}. The validation photos were too few, or too hard, to confirm {target}."
    ]
    if unrelated := unsure.unrelated:
        remarks.append(
            f"It accepts {unrelated.answered:,} of {counted(unrelated.images, 'unrelated photo')} "
            f"({percent(unrelated.share)}). A class of such photos is the way to lower that."
        )
    else:
        remarks.append("`export --unrelated DATA` measures how often it accepts other things.")
    return remarks


def extra_format_remarks(export: Export) -> list[str]:
    """On the ONNX and C files."""
    remarks = []
    for file in (file for file in export.onnx if file.verdict.passed):
        remark = f"In ONNX Runtime, {file.name} {_scores(file.verdict)}."
        if total := file.int8_convolutions + file.float_convolutions:
            remark += f" {file.int8_convolutions} of its {total} convolutions are int8."
        remarks.append(remark)
    if (micro := export.mcu) and micro.verdict and micro.verdict.passed:
        remarks.append(
            f"In TFLite Micro it {_scores(micro.verdict)}. It takes {micro.bytes:,} bytes of "
            f"flash and an arena of {micro.arena_bytes:,}."
        )
        if ethos := micro.ethos_u:
            remarks.append(
                f"Vela estimates, for an {ethos.accelerator}: {ethos.cycles:,} cycles, "
                f"{file_size(ethos.sram_bytes)} of SRAM and "
                f"{file_size(ethos.flash_bytes)} of flash."
            )
    return remarks + extra_format_failures(export)


def extra_format_failures(export: Export) -> list[str]:
    failures = [
        f"{file.name} {_scores(file.verdict)}, so it was not written: {file.verdict.failures[0]}."
        for file in export.onnx
        if not file.verdict.passed
    ]
    if (micro := export.mcu) and not (micro.verdict and micro.verdict.passed):
        cause = f"In TFLite Micro it {_scores(micro.verdict)}" if micro.verdict else ""
        if micro.missing_ops:
            cause = f"TFLite Micro lacks {listed(micro.missing_ops, 20)}"
        cause = cause or f"TFLite Micro refuses it ({micro.complaint})"
        failures.append(f"{cause}, so no C files were written; resnet8 and mobilenetv2 run there.")
    return failures


def _scores(verdict: Verdict) -> str:
    accuracy, change = percent(verdict.candidate.accuracy), points(-verdict.drop)
    return f"scores {accuracy} ({change}) on validation photos"
