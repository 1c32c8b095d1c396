"""What a user should know about an export. The terminal and the page say the same."""

from edgecnn.runs.records import Export, Unsure
from edgecnn.settings import METHODS
from edgecnn.tasks.gate import GATE_OFF
from edgecnn.text import counted, file_size, listed, milliseconds, percent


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
            remarks.append(f"It needed {rung}.")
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


def unsure_remarks(unsure: Unsure) -> list[str]:
    rule = f"It is unsure below a score of {unsure.threshold:.2f}"
    target = f"{100 * unsure.target_precision:g}% precision"
    remarks = [
        f"{rule}, chosen on validation photos for {target}."
        if unsure.confirmed
        else f"{rule}. The validation photos were too few, or too hard, to confirm {target}."
    ]
    if test := unsure.test:
        right = f", and {percent(test.precision)} of those are right" if test.answered else ""
        remarks.append(
            f"It answers {test.answered:,} of {counted(test.images, 'test photo')} "
            f"({percent(test.share)}){right}."
        )
    if unrelated := unsure.unrelated:
        remarks.append(
            f"It accepts {unrelated.answered:,} of {counted(unrelated.images, 'unrelated photo')} "
            f"({percent(unrelated.share)}). A class of such photos is the way to lower that."
        )
    else:
        remarks.append("`export --unrelated DATA` measures how often it accepts other things.")
    return remarks
