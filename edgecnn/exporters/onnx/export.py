"""Write float and int8 ONNX files for a Jetson's GPU, judged in ONNX Runtime by the same gate."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import onnx

from edgecnn.data.samples import Samples
from edgecnn.exporters.confidence import ConfidenceCalibration
from edgecnn.exporters.converter import Converter
from edgecnn.exporters.job import ExportJob, Gate
from edgecnn.exporters.ladder import climb
from edgecnn.exporters.onnx.outputs import with_outputs
from edgecnn.exporters.onnx.qdq import calibrate_convolutions, insert_qdq, run_onnx
from edgecnn.graph.graph import Graph
from edgecnn.progress import working
from edgecnn.runs.exports import OnnxFile
from edgecnn.runs.folder import ONNX_FILES
from edgecnn.runtime.card import CARD_NAME, ModelCard, card_text
from edgecnn.tasks import TASKS, Outputs

# Symmetric int8 has only half its levels after a ReLU, which some convolutions cannot bear. Each
# stage leaves this fraction of them without Q/DQ, and TensorRT runs those in float16.
_FLOAT_FRACTIONS = (0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4)


@dataclass(frozen=True)
class _OnnxStage:
    model: onnx.ModelProto  # pixels to logits
    card: ModelCard
    int8_convolutions: int = 0
    float_convolutions: int = 0  # those left out of an int8 file

    @property
    def title(self) -> str:
        total = self.int8_convolutions + self.float_convolutions
        return f"ONNX, {self.int8_convolutions} of {total} convolutions in int8:"

    def run(self, samples: Samples) -> list[Outputs]:
        condense = TASKS[self.card.task].condense
        outputs: list[Outputs] = []
        with working("Running it in ONNX Runtime", len(samples)) as advance:
            for tensors in run_onnx(with_outputs(self.model, self.card, temperature=1), samples):
                outputs.append(condense([tensor[0] for tensor in tensors], self.card))
                advance(1)
        return outputs


def export_onnx(
    converter: Converter, original: Graph, to_quantize: Graph, gate: Gate
) -> tuple[tuple[OnnxFile, ...], dict[str, bytes]]:
    """Return a record of both files, and the content of each that passed, by name.

    The float file is `original`, the model as it was trained. The int8 file is `to_quantize`.
    """
    job = gate.job
    float_stage = _OnnxStage(onnx.load_from_string(converter.to_onnx(original)), converter.card)
    float_outputs = float_stage.run(job.gate_photos)
    unquantized = onnx.load_from_string(converter.to_onnx(to_quantize))
    int8 = climb(_int8_stages(unquantized, converter.card, job.calibration_photos), gate).best

    records = []
    contents = {}
    for precision, stage, outputs, verdict in (
        ("float32", float_stage, float_outputs, gate.verdict(float_outputs)),
        ("int8", int8.stage, int8.outputs, int8.verdict),
    ):
        content = _finish_file(stage.model, outputs, precision, converter.card, job)
        record = OnnxFile(
            name=ONNX_FILES[precision],
            sha256=hashlib.sha256(content).hexdigest(),
            bytes=len(content),
            verdict=verdict,
            int8_convolutions=stage.int8_convolutions,
            float_convolutions=stage.float_convolutions,
        )
        records.append(record)
        if verdict.passed:
            contents[record.name] = content
    return tuple(records), contents


def _int8_stages(
    model: onnx.ModelProto, card: ModelCard, calibration: Samples
) -> Iterator[_OnnxStage]:
    """Yield files that leave more and more of the most harmed convolutions in float."""
    with working("Calibrating for TensorRT"):
        convolutions = calibrate_convolutions(model, calibration)
    total = len(convolutions)
    all_but_one = max(0, total - 1)
    float_counts = {min(math.ceil(fraction * total), all_but_one) for fraction in _FLOAT_FRACTIONS}
    for in_float in sorted(float_counts):
        yield _OnnxStage(
            insert_qdq(model, convolutions[in_float:]), card, total - in_float, in_float
        )


def _finish_file(
    model: onnx.ModelProto, outputs: list[Outputs], precision: str, card: ModelCard, job: ExportJob
) -> bytes:
    """Add the temperature and the offsets that suit `outputs`, and the model card."""
    confidence = ConfidenceCalibration.fit(job.on_val(outputs), job)
    card = confidence.added_to(
        replace(card, provenance={**card.provenance, "precision": precision})
    )
    model = with_outputs(model, card, confidence.temperature)
    card = job.seen.added_to(card, model.ByteSize())
    onnx.helper.set_model_props(model, {CARD_NAME: card_text(card)})
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())
