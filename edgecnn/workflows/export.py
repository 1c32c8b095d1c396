"""edgecnn export: write a run's model files, each verified at the accuracy gate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from edgecnn import __version__
from edgecnn.benchmark.baselines import is_whole_test_split
from edgecnn.compress.child_processes import converter_child
from edgecnn.exporters.job import ExportJob
from edgecnn.extras import require
from edgecnn.leakage.seen_photos import SeenPhotos
from edgecnn.locking import holding_locks
from edgecnn.models.registry import MODELS
from edgecnn.models.yolo import LICENCE, YOLO_MODELS
from edgecnn.recipes import load_recipe
from edgecnn.reports.export_text import extra_format_failures
from edgecnn.reports.heat_maps import save_gallery_maps
from edgecnn.reports.run import write_report
from edgecnn.results import short_repr
from edgecnn.runs.assessment import assess_run
from edgecnn.runs.exports import Export
from edgecnn.runs.folder import Run
from edgecnn.runs.photos import find_splits, unrelated_photos
from edgecnn.runs.placing import run_to_change, settle
from edgecnn.runs.records import family_of_file
from edgecnn.runs.rescoring import rescore
from edgecnn.runtime.card import CLASSIFICATION, ModelCard, PixelRange
from edgecnn.runtime.errors import GateError, InputError
from edgecnn.runtime.text import counted, did_you_mean, listed, percent
from edgecnn.settings import ExportSettings
from edgecnn.tasks import TASKS, Task, task_for
from edgecnn.tasks.assessment import Assessment
from edgecnn.workflows.import_model import import_model

_KERAS_ONLY_SETTINGS = ("prune", "sparsity", "clusters", "float16", "onnx", "mcu")


@dataclass(frozen=True, kw_only=True)
class ExportResult(Export):
    """An export's record, with where it was written and whether it passed the gate."""

    run: Path  # holds the files, if the export passed
    report: Path
    passed: bool
    written: tuple[str, ...]  # the files' names
    assessment: Assessment  # of what the run now ships

    def __fspath__(self) -> str:
        """Return the run folder, so that this result can be passed on as a path."""
        return str(self.run)

    def __repr__(self) -> str:
        return short_repr(
            self,
            run=self.run,
            passed=self.passed,
            written=self.written,
            val_accuracy=self.verdict.candidate.accuracy,
            grade=self.assessment.grade,
        )


@holding_locks()  # an imported model's run stays locked from its import until its export ends
def export(
    source: str | Path | None = None,
    settings: ExportSettings | None = None,
    *,
    data: str | Path | None = None,
    unrelated: str | Path | None = None,
    labels: str | Path | None = None,
    pixel_range: PixelRange | None = None,
    size: int | None = None,
    group_by: str | None = None,
    out: str | Path | None = None,
    force: bool = False,
    recipe: str | Path | None = None,
) -> ExportResult:
    """Write a model's files. If the accuracy gate fails, raise `GateError` and write none.

    `source` is a run (by default the newest), or a Keras or float .tflite file, which is first
    imported into a new run. `data` is the file's photos, or where a run's photos have moved to.
    `unrelated` photos, of none of the classes, show how often such things get an answer.

    `labels`, `pixel_range`, `size`, `group_by`, `out` and `force` apply to an import. So do the
    data, preprocessing and split in the TOML file `recipe`, whose [export] table is the default
    for `settings`.
    """
    source = None if source is None else Path(source)
    options = load_recipe(Path(recipe) if recipe else None, size=size, group_by=group_by, out=out)
    settings = settings or options.export
    if pixel_range:
        _check_pixel_range(pixel_range)
    if source and _is_model_file(source):
        check_export(settings, source.name, from_tflite=family_of_file(source.name) == "tflite")
        source = import_model(
            source,
            options.data if data is None else data,
            options.train,
            labels=Path(labels) if labels else None,
            pixel_range=pixel_range,
            out=options.out,
            force=force,
        )
    elif labels or pixel_range or size or out or group_by:
        raise InputError(
            "--labels, --pixel-range, --size, --group-by and --out are for a model.keras file, "
            "or a float .tflite."
        )
    return _export_run(source, settings, data, unrelated)


def settings_from_options(recipe: str | Path | None = None, **options: Any) -> ExportSettings:
    """Turn the command's options into settings, over the [export] table of `recipe`.

    Each option is a field of `ExportSettings`, or None if it was not given. Unlike
    `ExportSettings()`, this writes an int8 file only if that is asked for, or if another option
    makes no sense without one.
    """
    if options.get("onnx") or options.get("mcu"):
        options["int8"] = True
    asked = load_recipe(Path(recipe) if recipe else None, export=options).export
    compresses = any((asked.prune, asked.sparsity, asked.clusters, asked.method != "auto"))
    return asked.over({"int8": asked.onnx or asked.mcu or (compresses and not asked.float16)})


def _check_pixel_range(pixel_range: PixelRange) -> None:
    if len(pixel_range) != 2 or not -math.inf < pixel_range[0] < pixel_range[1] < math.inf:
        raise InputError(
            f"pixel_range cannot be {pixel_range!r}. Give two rising numbers, such as (0, 255) or "
            "(-1, 1)."
        )


def _is_model_file(source: Path) -> bool:
    """Tell a model file from a run. A PyTorch checkpoint, which cannot be imported, is refused."""
    if source.suffix == ".pt" and source.is_file():
        raise InputError(
            f"{source} is a PyTorch checkpoint. Export the run that made it, or make one "
            "with `edgecnn train DATA --model NAME --weights FILE`."
        )
    return source.is_file() or source.suffix in (".keras", ".h5", ".hdf5", ".tflite")


def _export_run(
    run_path: Path | None,
    settings: ExportSettings,
    data: str | Path | None,
    unrelated: str | Path | None,
) -> ExportResult:
    run = run_to_change(run_path)
    record = run.record()
    task = task_for(record.card)
    from_tflite = record.family != "keras"
    check_export(settings, record.model_name, task, from_tflite=from_tflite, unrelated=unrelated)
    check_target_classes(settings, record.classes)
    run.check_room_for_export(settings)
    splits = find_splits(run, data, optional="test")
    if not is_whole_test_split(run, splits.test):
        rescore(run, data)
    measured = {name for photo in splits.val.photos for name in photo.class_names}
    if unmeasured := sorted(settings.target_recall.keys() - measured):
        raise InputError(
            f"No validation photo shows {listed(unmeasured)}, so --target-recall cannot be set. "
            "Add photos of it, and train again."
        )
    job = ExportJob(
        task=task,
        train=splits.train,
        val=splits.val,
        settings=settings,
        seed=record.settings.seed,
        test=splits.test,
        unrelated=None if unrelated is None else unrelated_photos(run, unrelated),
        test_answers=run.baseline().answers,
        seen=SeenPhotos.of(run),
        group_of={entry.sha256: entry.group for entry in run.manifest().photos if entry.group},
    )
    outcome, contents = _export_float_tflite(run, job) if from_tflite else _export_keras(run, job)
    run.save_thumbnails(outcome.spoiled, [*splits.val.photos, *splits.test.photos])
    run.save_export(outcome, contents)
    if outcome.verdict.passed:
        save_gallery_maps(run, outcome, splits.photos)
        run = settle(run)
    result = ExportResult(
        **{field.name: getattr(outcome, field.name) for field in fields(outcome)},
        run=run.path,
        report=write_report(run),
        passed=outcome.verdict.passed,
        written=tuple(contents),
        assessment=assess_run(run),
    )
    if not result.passed:
        raise GateError(_explain_rejection(outcome, record.settings.model), result)
    if failures := extra_format_failures(outcome):
        raise GateError(f"{' '.join(failures)} The .tflite files were written.", result)
    return result


def _export_keras(run: Run, job: ExportJob) -> tuple[Export, dict[str, bytes]]:
    # The child starts first, so that both processes import TensorFlow at the same time.
    with converter_child() as child:
        from edgecnn.exporters.converter import Converter
        from edgecnn.exporters.from_graph import export_graph
        from edgecnn.exporters.keras_import import trained_graph
        from edgecnn.graph.from_keras import load_keras

        graph = trained_graph(load_keras(run.keras_file), job.task.name)
        return export_graph(graph, job, Converter(child, _model_card(run)))


def _export_float_tflite(run: Run, job: ExportJob) -> tuple[Export, dict[str, bytes]]:
    from edgecnn.exporters.from_tflite import export_tflite

    if not run.source_file.is_file():
        raise InputError(f"{run.source_file} is missing. Restore it from a copy.")
    return export_tflite(run.source_file.read_bytes(), job, _model_card(run), run.baseline().macs)


def check_export(
    settings: ExportSettings,
    model: str,
    task: Task = TASKS[CLASSIFICATION],
    *,
    from_tflite: bool,
    unrelated: str | Path | None = None,
) -> None:
    """Refuse settings that the model cannot take, or whose packages are not installed.

    With `from_tflite` the model is a float .tflite, and there is no Keras model to change.
    """
    for_classifiers = {
        "--unrelated": unrelated,
        "--target-precision": "target_precision" in settings.model_dump(exclude_defaults=True),
    }
    given = [option for option, value in for_classifiers.items() if value]
    if given and not task.can_abstain:
        raise InputError(f"{given[0]} is for classifiers. A detector's threshold is --min-score.")
    if not from_tflite:
        require_packages(settings)
        return
    options = [f"--{name}" for name in _KERAS_ONLY_SETTINGS if getattr(settings, name)]
    if settings.method in ("qat", "swap"):
        options.append(f"--method {settings.method}")
    if settings.effort != 1:
        options.append("--effort")
    if options:
        verb = "needs" if len(options) == 1 else "need"
        raise InputError(
            f"{' and '.join(options)} {verb} a Keras model, and {model} "
            "is quantized from a float .tflite. Export it with --int8 alone."
        )
    require("Export", "train", "scipy")
    if settings.int8:
        require("Quantizing a .tflite", "quantizer", "litert_quantizer")


def check_target_classes(settings: ExportSettings, classes: Sequence[str]) -> None:
    """Refuse a --target-recall for a class that there is not."""
    if unknown := settings.target_recall.keys() - {*classes}:
        label = min(unknown)
        raise InputError(
            f"--target-recall names {label!r}, which is not a class.{did_you_mean(label, classes)} "
            f"They are {listed(classes, 12)}."
        )


def require_packages(settings: ExportSettings) -> None:
    """Check that the extras are installed that a Keras model needs for these settings."""
    require("Export", "train", "tensorflow", "keras")
    if settings.sparsity or settings.clusters:
        option = "--sparsity" if settings.sparsity else "--clusters"
        require(option, "shrink", "tensorflow_model_optimization", "tf_keras")
    if settings.onnx:
        require("--onnx", "onnx", "onnx", "onnxruntime", "tf2onnx")
    if settings.mcu:
        require("--mcu", "mcu", "tflite_micro")


def _explain_rejection(export: Export, model: str) -> str:
    verdict = export.verdict
    if (point := export.operating_point) and not point.offsets:
        return (
            f"No file was written: {verdict.failures[0]}. "
            "Lower a target, name fewer classes, or train on more photos."
        )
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
    if not worst:
        return f"{cause} Ship the float file, train another model, or raise --max-drop."
    robust_model = "resnet18" if model == "mobilenetv2" else "mobilenetv2"
    remedy = f"train --model {robust_model}, which quantizes well"
    if export.settings.method != "auto":
        remedy = f"leave out --method, or {remedy}"
    return f"{cause} The worst layers are {listed(worst)}; {remedy}."


def _model_card(run: Run) -> ModelCard:
    record = run.record()
    settings = record.settings
    provenance: dict[str, Any] = {
        "edgecnn": __version__,
        "model": settings.model,
        "seed": settings.seed,
    }
    if record.licence:
        provenance["licence"] = record.licence
    if settings.weights:
        provenance["weights"] = "a local file or an earlier run"
    elif settings.pretrained and (yolo := YOLO_MODELS.get(settings.model)):
        provenance |= {"weights": yolo.checkpoint, "weights_licence": LICENCE}
    elif settings.pretrained and (checkpoint := MODELS[settings.model].checkpoint):
        provenance |= {"weights": checkpoint.repository, "weights_licence": checkpoint.licence}
    return replace(record.card, provenance=provenance)
