"""Export a Keras model's `Graph`: prune, convert and quantize it, and judge the files."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from edgecnn.compress.pruning.pipeline import prune_and_cluster
from edgecnn.compress.quantization.activation_swap import swappable_swishes
from edgecnn.compress.quantization.calibration import calibrate
from edgecnn.data.samples import Samples
from edgecnn.exporters.artifact import Artifact
from edgecnn.exporters.converter import Converter
from edgecnn.exporters.graph_repair import GraphRepair
from edgecnn.exporters.job import ExportJob, Gate
from edgecnn.exporters.ladder import climb
from edgecnn.exporters.mcu.export import export_mcu
from edgecnn.exporters.record import finish_export
from edgecnn.graph.graph import Array, Graph
from edgecnn.runs.exports import Export
from edgecnn.runs.folder import INT8_FILE
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.settings import ExportSettings
from edgecnn.tasks import Outputs
from edgecnn.training.distillation.recovery import ReferenceModel
from edgecnn.training.hardware import make_repeatable
from edgecnn.training.inference import predict

# The float file is checked against Keras on this many photos, to this error in an output.
_FLOAT_CHECK_PHOTOS = 16
_FLOAT_TOLERANCE = 0.01


def export_graph(
    source: Graph, job: ExportJob, converter: Converter
) -> tuple[Export, dict[str, bytes]]:
    """Return the export's record, and the content of each file that passed, by name."""
    settings = job.settings
    photos = job.gate_photos
    _check_swap_is_possible(source, settings)
    make_repeatable(job.seed)
    # The converter is another process, which takes seconds to start. This one works meanwhile.
    with ThreadPoolExecutor(1) as pool:
        conversion = pool.submit(converter.convert, source, "float32")
        model = source.build()
        logits = predict(model, photos)
        is_whole = settings.int8 and not (settings.prune or settings.sparsity or settings.clusters)
        calibrated = calibrate(source, job.calibration_photos) if is_whole else None
    float_file = conversion.result()
    teacher = ReferenceModel(model, job.train, job.val, logits[job.val_part], job.seed)
    as_file_outputs = teacher.objective.as_file_outputs
    _check_float_file(float_file, photos, list(map(as_file_outputs, logits[:_FLOAT_CHECK_PHOTOS])))

    def condensed(rows: Array) -> list[Outputs]:
        return [job.task.condense(as_file_outputs(row), converter.card) for row in rows]

    reference = condensed(logits)

    graph, constraints = prune_and_cluster(source, settings, teacher)
    is_reduced = graph is not source
    reduced = condensed(predict(graph.build(), photos)) if is_reduced else reference
    gate = Gate(job, reference, reduced)
    reduced_verdict = gate.verdict(reduced) if is_reduced else None
    if reduced_verdict and not reduced_verdict.passed and settings.method == "auto":
        # Repair mends rounding and not what was removed, so the slow stages are not worth a try.
        settings = settings.model_copy(update={"method": "refine"})

    float_files = [float_file]
    # The float file has just been shown to match Keras, so it runs only if it is the one to ship.
    float_outputs = [reference if settings.int8 or settings.float16 else float_file.run(photos)]
    if settings.float16:
        float_files.append(converter.convert(graph, "float16"))
        float_outputs.append(float_files[-1].run(photos))
    repair = GraphRepair(converter, teacher, job.calibration_photos, settings, constraints)
    ladder = None
    if settings.int8 and gate.verdict(float_outputs[-1]).passed:
        ladder = climb(repair.stages(graph, calibrated), gate)

    record, contents = finish_export(
        float_files,
        float_outputs,
        ladder,
        gate,
        macs=graph.macs,
        original_macs=source.macs,
        reduced_verdict=reduced_verdict,
    )
    if not (ladder and record.verdict.passed):  # the extra formats go with the int8 file
        return record, contents
    if settings.onnx:
        from edgecnn.exporters.onnx.export import export_onnx  # it needs an extra

        onnx_records, onnx_files = export_onnx(converter, source, repair.equalized(graph), gate)
        record = replace(record, onnx=onnx_records)
        contents |= onnx_files
    if settings.mcu:
        mcu_record, c_files = export_mcu(contents[INT8_FILE], gate)
        record = replace(record, mcu=mcu_record)
        contents |= c_files
    return record, contents


def _check_swap_is_possible(graph: Graph, settings: ExportSettings) -> None:
    if settings.method != "swap":
        return
    if settings.sparsity or settings.clusters or not swappable_swishes(graph):
        raise InputError(
            "--method swap needs a model with SiLU or hard swish, and no --sparsity or "
            "--clusters. Choose another method."
        )


def _check_float_file(float_file: Artifact, samples: Samples, reference: list[Outputs]) -> None:
    model = float_file.load()
    outputs = map(model.run, samples.pixels(range(len(reference))))
    tensors = (itertools.chain.from_iterable(each) for each in (outputs, reference))
    error = np.max([np.abs(ours - theirs).max() for ours, theirs in zip(*tensors, strict=True)])
    if not error <= _FLOAT_TOLERANCE:  # which NaN fails too
        raise MachineError(
            f"The float file differs from the Keras model by {error:.3f} in an output. "
            "No model file was changed."
        )
