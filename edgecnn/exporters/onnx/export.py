"""Float and int8 ONNX files for a Jetson's GPU, judged in ONNX Runtime by the same gate."""

import hashlib
import logging
import math
from collections.abc import Callable
from dataclasses import replace

import onnx

from edgecnn.exporters.confidence import ConfidenceCalibration
from edgecnn.exporters.converter import Converter
from edgecnn.exporters.job import Gate
from edgecnn.exporters.onnx.qdq import examine, quantized, run_graph, with_softmax
from edgecnn.graph.graph import Graph
from edgecnn.progress import working
from edgecnn.runs.exports import OnnxFile
from edgecnn.runs.folder import ONNX_FILES
from edgecnn.runtime.card import CARD_NAME, card_text
from edgecnn.tasks import Outputs
from edgecnn.tasks.gate import Verdict

logger = logging.getLogger(__name__)

# TensorRT runs a layer without Q/DQ in float16. These shares of the convolutions are tried so.
_FLOAT_SHARES = (0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4)


def export_onnx(
    converter: Converter, original: Graph, reduced: Graph, gate: Gate
) -> tuple[tuple[OnnxFile, ...], dict[str, bytes]]:
    """The float file is the model as it was trained, and the int8 file is `reduced`."""
    photos = gate.job.gate_photos

    def outputs_of(logits: onnx.ModelProto) -> list[Outputs]:
        with working("Running it in ONNX Runtime", len(photos)) as advance:
            found: list[Outputs] = []
            for [probabilities] in run_graph(with_softmax(logits, 1), photos):
                found.append([probabilities[0]])
                advance(1)
            return found

    whole = onnx.load_from_string(converter.to_onnx(original))
    smaller = whole if reduced is original else onnx.load_from_string(converter.to_onnx(reduced))
    whole_outputs = outputs_of(whole)
    attempts = {
        "float32": (whole, whole_outputs, gate.verdict(whole_outputs), 0, 0),
        "int8": _climb(smaller, outputs_of, gate),
    }
    records, contents = [], {}
    for kind, (logits, outputs, verdict, in_int8, in_float) in attempts.items():
        found = ConfidenceCalibration.of(gate.job.on_val(outputs), gate.job)
        model, card = with_softmax(logits, found.temperature), converter.card
        card = replace(
            card, unsure=found.caution, provenance={**card.provenance, "precision": kind}
        )
        card = gate.job.seen.added_to(card, model.ByteSize())
        onnx.helper.set_model_props(model, {CARD_NAME: card_text(card)})
        onnx.checker.check_model(model)
        name, content = ONNX_FILES[kind], model.SerializeToString()
        if verdict.passed:
            contents[name] = content
        sha256 = hashlib.sha256(content).hexdigest()
        records.append(OnnxFile(name, sha256, len(content), verdict, in_int8, in_float))
    return tuple(records), contents


def _climb(
    model: onnx.ModelProto,
    outputs_of: Callable[[onnx.ModelProto], list[Outputs]],
    gate: Gate,
) -> tuple[onnx.ModelProto, list[Outputs], Verdict, int, int]:
    """Symmetric int8 has half the levels after a ReLU. What cannot bear that stays in float."""
    with working("Calibrating for TensorRT"):
        convolutions = examine(model, gate.job.calibration)
    total = len(convolutions)
    for spared in sorted({min(math.ceil(s * total), max(0, total - 1)) for s in _FLOAT_SHARES}):
        candidate = quantized(model, convolutions[spared:])
        outputs = outputs_of(candidate)
        verdict, holds = gate.judge(outputs)
        logger.info(
            f"ONNX, {total - spared} of {total} convolutions in int8: agreement "
            f"{verdict.agreement:.1%}  divergence {verdict.divergence:.3f}  "
            f"{'holds' if holds else 'falls short'}"
        )
        if holds:
            break
    return candidate, outputs, verdict, total - spared, spared
