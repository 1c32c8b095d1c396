"""The rules for --weights and --teacher: which runs and files a new run can build on."""

from pathlib import Path

from edgecnn.data.photos import Dataset
from edgecnn.leakage.parent_runs import (
    check_test_split_is_unseen,
    with_inherited_photos,
    with_parent_grouping,
)
from edgecnn.models.registry import find_model
from edgecnn.models.yolo import YOLO_MODELS
from edgecnn.runs.finding import finished_run
from edgecnn.runs.folder import Run
from edgecnn.runtime.card import DETECTION
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import listed
from edgecnn.settings import ARCHITECTURE, TrainSettings
from edgecnn.storage import file_sha256

# What a new run takes from the run whose weights it starts with.
_BACKBONE = {"model", "depth", "width", *ARCHITECTURE}
_WITHIN_ONE_TASK = {"size", "resize", "head"}


def weights_sha256(path: Path | None) -> str | None:
    """Return the hash of a weights file or of a run's model, or None if there is neither."""
    file = Run(path).weights_file if path and Run(path).exists() else path
    return file_sha256(file) if file and file.is_file() else None


def with_model_of_weights(settings: TrainSettings) -> TrainSettings:
    """Fill in the model that `weights` belongs to, where a run or the file's name tells it."""
    weights = settings.weights
    if weights and _is_torch_file_of_run(weights):
        # The file stands for its run, so that the photos it has seen are known.
        settings = settings.model_copy(update={"weights": weights.parent})
    if settings.start_run:
        return _with_architecture_of(
            finished_run(settings.start_run, encoders=True), settings, _BACKBONE
        )
    if weights and weights.suffix == ".pt" and settings.model is None:
        if weights.stem not in YOLO_MODELS:
            raise InputError(f"Say which model {weights} is, as in --model yolov8n.")
        return settings.over({"model": weights.stem})
    return settings


def with_parent_runs(settings: TrainSettings, dataset: Dataset) -> TrainSettings:
    """Check that the parent runs suit these photos, and take on what a run inherits from them.

    Their paths are made absolute, so that the run can be resumed from any folder.
    """
    check_test_split_is_unseen(settings, dataset)
    settings = with_parent_grouping(settings, dataset)
    if settings.teacher and (task := Run(settings.teacher).record().task) != dataset.task:
        raise InputError(
            f"The teacher {settings.teacher} is for {task}, and these photos for {dataset.task}."
        )
    if settings.start_run and dataset.task != DETECTION == Run(settings.start_run).record().task:
        raise InputError(f"{settings.start_run} is a detector, and these photos have no boxes.")
    if settings.teacher:
        teacher_classes = Run(settings.teacher).record().classes
        if unshared := sorted({*teacher_classes} ^ {*dataset.classes}):
            raise InputError(
                f"The teacher {settings.teacher} has other classes than {dataset.root}: only one "
                f"of them has {listed(unshared)}. Train a teacher on these classes."
            )
        settings = settings.model_copy(update={"teacher": settings.teacher.resolve()})
    if settings.unlabelled:
        settings = settings.model_copy(update={"unlabelled": settings.unlabelled.resolve()})
    if start_run := settings.start_run:
        same_task = Run(start_run).record().task == dataset.task
        keys = _BACKBONE | _WITHIN_ONE_TASK if same_task else _BACKBONE
        settings = _with_architecture_of(Run(start_run), settings, keys)
        settings = settings.model_copy(update={"weights": start_run.resolve()})
    return settings


def check_same_parent_runs(settings: TrainSettings, run: Run) -> None:
    """Refuse to resume with other parent runs, since the split excludes what the first ones saw."""
    record = run.record()
    manifest = run.manifest()
    same_teacher = True
    if settings.teacher:
        teacher_classes = finished_run(settings.teacher).record().classes
        same_teacher = bool(record.settings.teacher) and {*teacher_classes} == {*record.classes}
    same_weights = record.weights_sha256 in (None, weights_sha256(settings.weights))
    if not (same_teacher and same_weights) or with_inherited_photos(manifest, settings) != manifest:
        raise InputError(
            f"{run.path} was not started with this teacher or these weights. Say where its own "
            "are with --teacher or --weights, or start a new run."
        )


def _is_torch_file_of_run(path: Path) -> bool:
    run = Run(path.parent)
    return path.is_file() and run.exists() and path == run.weights_file == run.torch_file


def _with_architecture_of(run: Run, settings: TrainSettings, keys: set[str]) -> TrainSettings:
    record = run.record()
    if record.kind == "imported":
        raise InputError(
            f"{run.path} is an imported model. --weights takes a run that edgecnn trained."
        )
    inherited = record.settings.model_dump(include=keys)
    takes_any_size = record.family == "ultralytics" or find_model(record.settings.model).any_size
    may_differ = ("resize", "size") if takes_any_size else ("resize",)
    requested = settings.given()
    for key, value in inherited.items():
        if key not in may_differ and requested.get(key) not in (None, value):
            raise InputError(
                f"--weights keeps the architecture of {run.path}, whose {key} is "
                f"{'the default' if value is None else repr(value)} and not {requested[key]!r}. "
                "Drop that setting."
            )
    return settings.over(inherited)
