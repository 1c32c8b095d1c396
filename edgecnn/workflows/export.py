"""edgecnn export"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from edgecnn import __version__
from edgecnn.bench.held_out import split_sketch
from edgecnn.compress.child import converter_child
from edgecnn.data.photos import SPLITS
from edgecnn.extras import require
from edgecnn.models.registry import MODELS
from edgecnn.report.remarks import companion_failures
from edgecnn.report.run import write_report
from edgecnn.runs.finding import finished_run
from edgecnn.runs.folder import Run
from edgecnn.runs.photos import find_photos, unrelated_photos
from edgecnn.runs.placing import settle
from edgecnn.runs.records import Export
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.errors import GateError
from edgecnn.settings import ExportSettings
from edgecnn.tasks import TASKS
from edgecnn.text import counted, listed, percent


@dataclass(frozen=True, kw_only=True)
class ExportResult(Export):
    run: Path  # holds the files, if the export passed
    report: Path
    passed: bool
    written: tuple[str, ...]  # the files' names


def export(
    run_path: Path | None = None,
    settings: ExportSettings | None = None,
    *,
    data: str | Path | None = None,
    unrelated: str | Path | None = None,
) -> ExportResult:
    """Write the run's model files. If the gate fails, raise `GateError` and write none.

    `unrelated` photos, of none of the classes, show how often such things get an answer.
    """
    settings = settings or ExportSettings()
    require_packages(settings)
    run = finished_run(run_path)
    record = run.record()
    training, val, test = find_photos(run, data, *SPLITS, optional="test")
    strangers = None if unrelated is None else unrelated_photos(run, unrelated)

    # The child starts first, so that both processes import TensorFlow at the same time.
    with converter_child() as child:
        from edgecnn.compress.adopting import logits_graph
        from edgecnn.compress.candidates import Converter
        from edgecnn.compress.exporting import export_files
        from edgecnn.compress.job import Job
        from edgecnn.models.reading import load_keras

        graph = logits_graph(load_keras(run.keras_file))
        task, seed, answers = TASKS[record.task], record.settings.seed, run.baseline().answers
        job = Job(graph, task, training, val, settings, seed, test, strangers, answers)
        outcome, contents = export_files(job, Converter(child, _card(run)))
    run.save_thumbnails(outcome.spoiled, [*val.photos, *test.photos])
    run.save_export(outcome, contents)
    if outcome.verdict.passed:
        run = settle(run)
    result = ExportResult(
        **{field.name: getattr(outcome, field.name) for field in fields(outcome)},
        run=run.path,
        report=write_report(run),
        passed=outcome.verdict.passed,
        written=tuple(contents),
    )
    if not result.passed:
        raise GateError(_why_rejected(outcome, record.settings.model), result)
    if failures := companion_failures(outcome):
        raise GateError(f"{' '.join(failures)} The .tflite files were written.", result)
    return result


def require_packages(settings: ExportSettings) -> None:
    require("Export", "train", "tensorflow", "keras")
    if settings.sparsity or settings.clusters:
        option = "--sparsity" if settings.sparsity else "--clusters"
        require(option, "shrink", "tensorflow_model_optimization", "tf_keras")
    if settings.onnx:
        require("--onnx", "onnx", "onnx", "onnxruntime", "tf2onnx")
    if settings.mcu:
        require("--mcu", "mcu", "tflite_micro")


def _why_rejected(export: Export, model: str) -> str:
    verdict = export.verdict
    cause = (
        f"The {export.files[-1].precision} file scores {percent(verdict.candidate.accuracy)} "
        f"against float's {percent(verdict.reference.accuracy)} on "
        f"{counted(verdict.reference.images, 'validation photo')}, so it was not written: "
        f"{'; '.join(verdict.failures[:3])}."
    )
    if export.reduced and not export.reduced.passed:
        return (
            f"{cause} It already failed in float, at {percent(export.reduced.candidate.accuracy)}, "
            "so remove less, or raise --effort or --max-drop."
        )
    worst = [error.layer for error in export.worst_layers(3)]
    sturdy = "resnet18" if model == "mobilenetv2" else "mobilenetv2"
    remedy = f"train --model {sturdy}, which quantizes well"
    if export.settings.method != "auto":
        remedy = f"leave out --method, or {remedy}"
    return f"{cause} The worst layers are {listed(worst)}; {remedy}." if worst else cause


def _card(run: Run) -> ModelCard:
    record = run.record()
    settings = record.settings
    provenance: dict[str, Any] = {
        "edgecnn": __version__,
        "model": settings.model,
        "seed": settings.seed,
    }
    if settings.weights:
        provenance["weights"] = "a local file or an earlier run"
    elif settings.pretrained and (checkpoint := MODELS[settings.model].checkpoint):
        provenance |= {"weights": checkpoint.repository, "weights_licence": checkpoint.licence}
    provenance |= split_sketch(run.manifest(), settings.test_fraction)
    return ModelCard(record.classes, record.preprocessing, task=record.task, provenance=provenance)
