"""From a float graph to judged model files."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from edgecnn.compress.pruning.pipeline import prune_and_cluster
from edgecnn.compress.quantization.activation_swap import worst_swishes
from edgecnn.data.samples import Samples
from edgecnn.exporters.artifact import Artifact
from edgecnn.exporters.converter import Converter
from edgecnn.exporters.graph_repair import Ladder
from edgecnn.exporters.job import ExportJob, Gate
from edgecnn.exporters.mcu.export import export_micro
from edgecnn.exporters.record import concluded
from edgecnn.graph.graph import Array, Graph
from edgecnn.runs.exports import Export
from edgecnn.runs.folder import INT8_FILE
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.tasks import Outputs
from edgecnn.training.distillation.recovery import ReferenceModel
from edgecnn.training.hardware import make_repeatable
from edgecnn.training.inference import predict

# The float file is checked against Keras on this many photos, to this error in a probability.
_FLOAT_CHECK_PHOTOS = 16
_FLOAT_TOLERANCE = 0.01


def export_graph(
    source: Graph, job: ExportJob, converter: Converter
) -> tuple[Export, dict[str, bytes]]:
    """The record, and the content of each file that passed, by name."""
    settings = job.settings
    photos = job.gate_photos
    if settings.method == "swap" and (
        settings.sparsity or settings.clusters or not worst_swishes(source, {})
    ):
        raise InputError(
            "--method swap needs a model with SiLU or hard swish, and no --sparsity or "
            "--clusters. Choose another method."
        )
    make_repeatable(job.seed)
    with ThreadPoolExecutor(1) as pool:  # the converter is another process, with a core of its own
        converting = pool.submit(converter.convert, source, "float32")
        original = source.build()
        logits = predict(original, photos)
        teacher = ReferenceModel(original, job.train, job.val, logits[: len(job.val)], job.seed)
    reference = _as_outputs(logits)
    candidates = [converting.result()]
    _check_float_file(candidates[0], photos, reference)

    graph, rules = prune_and_cluster(source, settings, teacher)
    reduced = reference if graph is source else _as_outputs(predict(graph.build(), photos))
    gate = Gate(job, reference, reduced)
    reduced_verdict = None if reduced is reference else gate.verdict(reduced)
    if reduced_verdict and not reduced_verdict.passed and settings.method == "auto":
        # Repair mends rounding and not what was removed, so the slow rungs are not worth a try.
        settings = settings.model_copy(update={"method": "refine"})

    # The float file has just been shown to match Keras, so it runs only if it is the one to ship.
    outputs = [reference if settings.int8 or settings.float16 else candidates[0].run(photos)]
    if settings.float16:
        candidates.append(converter.convert(graph, "float16"))
        outputs.append(candidates[-1].run(photos))
    climb = None
    if settings.int8 and gate.verdict(outputs[-1]).passed:
        climb = Ladder(converter, teacher, job.calibration, settings, rules).climb(graph, gate)
        candidates.append(climb.candidate)
        outputs.append(climb.outputs)

    record, contents = concluded(
        candidates, outputs, climb, gate, (source.macs, graph.macs), reduced_verdict
    )
    if contents and settings.onnx:
        from edgecnn.exporters.onnx.export import export_onnx  # it needs an extra

        onnx, written = export_onnx(converter, source, graph, gate)
        record, contents = replace(record, onnx=onnx), contents | written
    if contents and settings.mcu:
        micro, written = export_micro(candidates[-1].content, contents[INT8_FILE], gate)
        record, contents = replace(record, mcu=micro), contents | written
    return record, contents


def _as_outputs(logits: Array) -> list[Outputs]:
    return [[probabilities] for probabilities in softmax(logits, axis=1)]


def _check_float_file(candidate: Artifact, samples: Samples, reference: list[Outputs]) -> None:
    some = replace(samples, photos=samples.photos[:_FLOAT_CHECK_PHOTOS])
    error = np.abs(np.array(candidate.run(some)) - np.array(reference[: len(some)])).max()
    if not error <= _FLOAT_TOLERANCE:
        raise MachineError(
            f"The float file differs from the Keras model by {error:.3f} in a probability. "
            "No model file was changed."
        )
