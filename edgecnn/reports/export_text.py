"""The sentences that describe an export, which the terminal and the report share."""

from edgecnn.runs.exports import AbstentionRecord, Export
from edgecnn.runtime.text import counted, file_size, listed, milliseconds, percent, points
from edgecnn.settings import METHODS, Method
from edgecnn.tasks.gate import GATE_OFF, Verdict
from edgecnn.tasks.recall_targets import OperatingPoint
from edgecnn.tasks.tolerance import CONFIDENCE


def against_float(verdict: Verdict) -> str:
    """Compare a file's scores with float's, as in "91.0% against float's 92.0% (-1.0 points)"."""

    def both(after: float, before: float) -> str:
        return (
            f"{percent(after)} against float's {percent(before)} ({points(after - before)} points)"
        )

    after = verdict.candidate
    before = verdict.reference
    text = both(after.accuracy, before.accuracy)
    secondary = [
        f"{metric.name} {both(metric.of(after) or 0, metric.of(before) or 0)}"
        for metric in after.metrics.secondary
    ]
    return " and ".join([f"{after.terms.accuracy} {text}", *secondary]) if secondary else text


def export_remarks(export: Export) -> list[str]:
    """Say how the file was repaired and compressed, and how fast it ran on the host."""
    shipped = export.files[-1]
    settings = export.settings
    remarks = []
    if export.method:
        remarks.append(_stage_remark(export, export.method))
    if export.swapped:
        remarks.append(f"The activations after {listed(export.swapped)} are now ReLUs.")
    if settings.prune:
        remarks.append(
            f"Pruning took it from {export.original_macs / 1e6:.1f} M to "
            f"{export.macs / 1e6:.1f} M multiply-accumulates."
        )
    if export.reduced:
        accuracy = percent(export.reduced.candidate.accuracy)
        remarks.append(f"Before conversion, the compressed float model scored {accuracy}.")
    if settings.sparsity or settings.clusters:
        remarks.append(
            f"Its {file_size(shipped.bytes)} compress to {file_size(shipped.compressed_bytes)} "
            "with gzip. Sparsity and clustering shrink the download, and not the latency."
        )
    float_ms = export.files[0].host_ms
    if shipped.precision == "int8" and shipped.host_ms and float_ms:
        remarks.append(_speed_remark(export.host, shipped.host_ms, float_ms))
    return remarks


def _stage_remark(export: Export, method: Method) -> str:
    stage = f"repair stage {list(METHODS).index(method) + 1}: {METHODS[method]}"
    if export.settings.method != "auto":
        return f"As --method asked, it uses {stage}."
    if export.settings.max_drop >= GATE_OFF:
        return f"With the gate off, export stopped at {stage}."
    if export.rungs[-1].holds:
        return f"It passed at {stage}."
    return f"No stage was clearly within --max-drop. The closest to float was {stage}."


def _speed_remark(host: str, int8_ms: float, float_ms: float) -> str:
    times = f"{milliseconds(int8_ms)} ms against float's {milliseconds(float_ms)} ms"
    if int8_ms > float_ms:
        return (
            f"On this machine ({host}) int8 is slower than float: {times}. "
            "A board may differ, so measure there."
        )
    return f"On this machine ({host}) it takes {times}."


def operating_point_remarks(point: OperatingPoint) -> list[str]:
    """Say for each target whether the validation photos can promise it."""
    remarks = []
    for target in point.targets:
        aim = f"{100 * target.recall:g}% recall of {target.label!r}"
        photos = counted(target.photos, "validation photo")
        is_grouped = target.groups < target.photos
        if is_grouped:
            photos += f" in {counted(target.groups, 'group')}"
        if target.is_promised:
            remarks.append(f"{photos} show {aim}, with {CONFIDENCE:.0%} confidence.")
        else:
            remarks.append(
                f"It aims at {aim}, but {photos} cannot promise that. It would take "
                f"{counted(target.needed, 'group' if is_grouped else 'photo')}."
            )
    return remarks


def unsure_remarks(unsure: AbstentionRecord) -> list[str]:
    """Say when the model abstains, and how often it accepts unrelated photos."""
    threshold = f'It answers "unsure" below a score of {unsure.threshold:.2f}'
    target = f"{100 * unsure.target_precision:g}% precision"
    remarks = [
        f"{threshold}, which was chosen on validation photos for {target}."
        if unsure.confirmed
        else f"{threshold}. The validation photos were too few, or too hard, to confirm {target}."
    ]
    if not unsure.threshold:
        remarks = ["Every label is a decision, and no score is too low for one."]
    if check := unsure.unfamiliar_check:
        remarks[0] += (
            f" It cannot tell unfamiliar photos, because {check.left_out}."
            if check.left_out
            else " It is unsure of photos that are unlike its training photos."
        )
    if unrelated := unsure.unrelated:
        remarks.append(
            f"It accepts {unrelated.answered:,} of {counted(unrelated.images, 'unrelated photo')} "
            f"({percent(unrelated.share)}). To lower that, add a class of such photos."
        )
    else:
        remarks.append("`export --unrelated DATA` measures how often it accepts other things.")
    return remarks


def extra_format_remarks(export: Export) -> list[str]:
    """Say how the ONNX and C files did, whether or not they were written."""
    remarks = []
    for file in (file for file in export.onnx if file.verdict.passed):
        remark = f"In ONNX Runtime, {file.name} {_scores(file.verdict)}."
        if total := file.int8_convolutions + file.float_convolutions:
            remark += f" {file.int8_convolutions} of its {total} convolutions are int8."
        remarks.append(remark)
    if (micro := export.mcu) and micro.verdict and micro.verdict.passed:
        remarks.append(
            f"In TFLite Micro it {_scores(micro.verdict)}. It takes {micro.bytes:,} bytes of "
            f"flash and an arena of {micro.arena_bytes:,} bytes."
        )
        if ethos := micro.ethos_u:
            remarks.append(
                f"Vela estimates, for an {ethos.accelerator}: {ethos.cycles:,} cycles, "
                f"{file_size(ethos.sram_bytes)} of SRAM and "
                f"{file_size(ethos.flash_bytes)} of flash."
            )
    return remarks + extra_format_failures(export)


def extra_format_failures(export: Export) -> list[str]:
    """Say why any ONNX or C files were not written."""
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
    accuracy = percent(verdict.candidate.accuracy)
    change = points(-verdict.drop)
    return f"scores {accuracy} ({change} points) on validation photos"
