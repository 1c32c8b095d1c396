"""From a float .tflite to judged model files."""

from collections.abc import Callable, Iterator

from edgecnn.compress.quantization.observer import Range, TensorStats
from edgecnn.compress.quantization.tflite_calibration import choose_ranges, gather_evidence
from edgecnn.exporters.artifact import Artifact
from edgecnn.exporters.job import ExportJob, Gate
from edgecnn.exporters.ladder import climb
from edgecnn.exporters.record import concluded
from edgecnn.runs.exports import Export
from edgecnn.runtime.card import ModelCard
from edgecnn.settings import Method

# Both come from one pass over the photos, so the better one is tried first.
RUNGS: dict[Method, Callable[[TensorStats], Range]] = {
    "refine": TensorStats.best_range,
    "plain": TensorStats.full_range,
}


def export_file(
    source: bytes, job: ExportJob, card: ModelCard, macs: int
) -> tuple[Export, dict[str, bytes]]:
    """The record, and the content of each file that passed, by name."""
    files = [Artifact.from_flatbuffer(source, "float32", card)]
    outputs = [files[0].run(job.gate_photos)]
    gate = Gate(job, outputs[0], outputs[0])
    found = None
    if job.settings.int8:
        found = climb(_attempts(source, job, card), gate, job.settings)
        files.append(found.candidate)
        outputs.append(found.outputs)
    return concluded(files, outputs, found, gate, (macs, macs))


def _attempts(source: bytes, job: ExportJob, card: ModelCard) -> Iterator[tuple[Method, Artifact]]:
    from edgecnn.compress.quantization.tflite_ptq import quantized  # it needs an extra

    evidence = gather_evidence(source, job.calibration)
    for method, choose in RUNGS.items():
        if job.settings.method in ("auto", method):
            ranges = choose_ranges(source, evidence, choose)
            yield method, Artifact.from_flatbuffer(quantized(source, ranges), "int8", card)
