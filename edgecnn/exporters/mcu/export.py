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
from edgecnn.tflite.flatbuffer import without_card

logger = logging.getLogger(__name__)

_ACCELERATOR = "ethos-u55-128"


def export_micro(judged: bytes, shipped: bytes, gate: Gate) -> tuple[McuExport, dict[str, bytes]]:
    """`judged` is `shipped` before its scores were calibrated, as the gate's reference is."""
    photos = gate.job.gate_photos
    flatbuffer, names, outputs = without_card(shipped), op_names(shipped), list[Outputs]()
    with Child("edgecnn.exporters.mcu.process", "TFLite Micro") as child:
        missing, arena, complaint = child.ask("load", without_card(judged))
        if arena is None:
            lacking = tuple(names[place] for place in missing)
            return McuExport(len(flatbuffer), lacking, complaint=complaint or None), {}
        with working("Running it in TFLite Micro", len(photos)) as advance:
            for batch in photos.batches(8):
                outputs += child.ask("run", batch)
                advance(len(batch))
    card = read_card(shipped, "")
    assert card
    verdict = gate.verdict(outputs)
    record = McuExport(len(flatbuffer), (), arena, verdict, _ethos_estimate(flatbuffer))
    return record, c_files(flatbuffer, card, arena, sorted({*names})) if verdict.passed else {}


def _ethos_estimate(flatbuffer: bytes) -> EthosEstimate | None:
    if not find_spec("ethosu"):
        return None
    with tempfile.TemporaryDirectory() as scratch, working("Estimating with Vela"):
        Path(scratch, "model.tflite").write_bytes(flatbuffer)
        options = (
            f"--accelerator-config={_ACCELERATOR}",
            "--verbose-cycle-estimate",
            "--output-dir=.",
        )
        done = subprocess.run(
            [*PYTHON, "ethosu.vela", "model.tflite", *options], cwd=scratch, capture_output=True
        )
        summary = next(Path(scratch).glob("*summary*.csv"), None)
        if done.returncode or not summary:
            logger.debug((done.stdout + done.stderr).decode(errors="replace"))
            logger.warning("Vela could not compile this model. --verbose shows why.")
            return None
        [row] = csv.DictReader(summary.read_text(encoding="utf-8").splitlines())
    return EthosEstimate(
        accelerator=_ACCELERATOR,
        cycles=round(float(row["cycles_total"])),
        sram_bytes=round(1024 * float(row["sram_memory_used"])),
        flash_bytes=round(1024 * float(row["off_chip_flash_memory_used"])),
    )
