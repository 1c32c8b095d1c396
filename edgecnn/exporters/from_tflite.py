"""Export a float .tflite, such as a YOLO model's or a user's: quantize it, and judge the files."""

from collections.abc import Iterator

from edgecnn.compress.quantization.observer import RangeMethod, TensorStats
from edgecnn.exporters.artifact import Artifact
from edgecnn.exporters.job import ExportJob, Gate
from edgecnn.exporters.ladder import TfliteStage, climb
from edgecnn.exporters.record import finish_export
from edgecnn.runs.exports import Export
from edgecnn.runtime.card import ModelCard
from edgecnn.settings import Method

# Both come from one pass over the photos, so the better one is tried first.
_RANGE_METHODS: dict[Method, RangeMethod] = {
    "refine": TensorStats.mse_range,
    "plain": TensorStats.min_max_range,
}


def export_tflite(
    source: bytes, job: ExportJob, card: ModelCard, macs: int
) -> tuple[Export, dict[str, bytes]]:
    """Return the export's record, and the content of each file that passed, by name."""
    float_file = Artifact.from_flatbuffer(source, "float32", card)
    float_outputs = float_file.run(job.gate_photos)
    gate = Gate(job, original=float_outputs, reduced=float_outputs)
    ladder = climb(_stages(source, job, card), gate) if job.settings.int8 else None
    return finish_export([float_file], [float_outputs], ladder, gate, macs=macs, original_macs=macs)


def _stages(source: bytes, job: ExportJob, card: ModelCard) -> Iterator[TfliteStage]:
    from edgecnn.compress.quantization import tflite_ptq  # it needs an extra

    stats = tflite_ptq.calibrate_tflite(source, job.calibration_photos)
    for method, range_method in _RANGE_METHODS.items():
        if job.settings.method in ("auto", method):
            flatbuffer = tflite_ptq.quantize_tflite(source, stats, range_method)
            yield TfliteStage(method, Artifact.from_flatbuffer(flatbuffer, "int8", card))
