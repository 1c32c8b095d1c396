"""Check an int8 file in TFLite Micro, and write it as C."""

import csv
import logging
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

from edgecnn.child import PYTHON, Child
from edgecnn.exporters.job import Gate
from edgecnn.exporters.mcu.c_source import c_files
from edgecnn.progress import working
from edgecnn.runs.exports import EthosEstimate, McuExport
from edgecnn.runtime.card import read_card
from edgecnn.tasks import Outputs
from edgecnn.tflite.checks import op_names
from edgecnn.tflite.flatbuffer import unpack, with_offsets, with_temperature, without_card

logger = logging.getLogger(__name__)

_ACCELERATOR = "ethos-u55-128"


def export_mcu(shipped: bytes, gate: Gate) -> tuple[McuExport, dict[str, bytes]]:
    """Judge the int8 file in TFLite Micro. Return the record, and the C files if it passed."""
    photos = gate.job.gate_photos
    flatbuffer = without_card(shipped)
    ops = op_names(shipped)
    card = read_card(shipped, "")
    assert card
    # The gate's reference has had no temperature and no offsets.
    judged = with_temperature(shipped, 1)
    if card.logit_offsets:
        judged = with_offsets(judged, [0] * len(card.labels))
    outputs: list[Outputs] = []
    with Child("edgecnn.exporters.mcu.process", "TFLite Micro") as child:
        missing_positions, arena_bytes, complaint = child.ask("load", without_card(judged))
        if arena_bytes is None:
            missing_ops = tuple(ops[position] for position in missing_positions)
            return McuExport(len(flatbuffer), missing_ops, complaint=complaint or None), {}
        with working("Running it in TFLite Micro", len(photos)) as advance:
            for batch in photos.batches(8):
                outputs += [gate.job.task.condense(each, card) for each in child.ask("run", batch)]
                advance(len(batch))
    verdict = gate.verdict_at(card.logit_offsets, outputs)
    record = McuExport(len(flatbuffer), (), arena_bytes, verdict, _ethos_estimate(flatbuffer))
    if not verdict.passed:
        return record, {}
    output_count = len(unpack(shipped).subgraphs[0].outputs)
    return record, c_files(flatbuffer, card, arena_bytes, sorted(set(ops)), output_count)


def _ethos_estimate(flatbuffer: bytes) -> EthosEstimate | None:
    """Ask Vela, if it is installed, what the model would cost on an Ethos-U accelerator."""
    if not find_spec("ethosu"):
        return None
    with tempfile.TemporaryDirectory() as scratch, working("Estimating with Vela"):
        Path(scratch, "model.tflite").write_bytes(flatbuffer)
        options = (
            f"--accelerator-config={_ACCELERATOR}",
            "--verbose-cycle-estimate",
            "--output-dir=.",
        )
        vela = subprocess.run(
            [*PYTHON, "ethosu.vela", "model.tflite", *options], cwd=scratch, capture_output=True
        )
        summary = next(Path(scratch).glob("*summary*.csv"), None)
        if vela.returncode or not summary:
            logger.debug((vela.stdout + vela.stderr).decode(errors="replace"))
            logger.warning("Vela could not compile this model. --verbose shows why.")
            return None
        [row] = csv.DictReader(summary.read_text(encoding="utf-8").splitlines())
    return EthosEstimate(
        accelerator=_ACCELERATOR,
        cycles=round(float(row["cycles_total"])),
        sram_bytes=round(1024 * float(row["sram_memory_used"])),
        flash_bytes=round(1024 * float(row["off_chip_flash_memory_used"])),
    )
