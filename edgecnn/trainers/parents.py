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
from edgecnn.runtime.errors import InputError
from edgecnn.settings import ARCHITECTURE, TrainSettings
from edgecnn.storage import file_sha256
from edgecnn.text import listed


def weights_sha256(path: Path | None) -> str | None:
    """Of a weights file, or of a run's model."""
    file = Run(path).weights_file if path and Run(path).exists() else path
    return file_sha256(file) if file and file.is_file() else None


def with_model_of_weights(settings: TrainSettings) -> TrainSettings:
    """A run's own model.pt stands for the run, so that its photos are known."""
    weights = settings.weights
    if (
        weights
        and weights.is_file()
        and (run := Run(weights.parent)).exists()
        and weights == run.weights_file == run.torch_file
    ):
        settings = settings.model_copy(update={"weights": run.path})
    if start := settings.start_run:
        return _with_architecture_of(finished_run(start, encoders=True), settings)
    if weights and weights.suffix == ".pt" and settings.model is None:
        if weights.stem not in YOLO_MODELS:
            raise InputError(f"Say which model {weights} is, as in --model yolov8n.")
        return settings.over({"model": weights.stem})
    return settings


def with_parent_runs(settings: TrainSettings, found: Dataset) -> TrainSettings:
    """Refuses those that do not suit these photos. Their paths then hold from any folder."""
    check_test_split_is_unseen(settings, found)
    settings = with_parent_grouping(settings, found)
    if settings.teacher:
        if odd := sorted({*Run(settings.teacher).record().classes} ^ {*found.classes}):
            raise InputError(
                f"The teacher {settings.teacher} has other classes than {found.root}: only one of "
                f"them has {listed(odd)}. Train a teacher on these classes."
            )
        settings = settings.model_copy(update={"teacher": settings.teacher.resolve()})
    if start := settings.start_run:
        settings = _with_architecture_of(Run(start), settings)
        settings = settings.model_copy(update={"weights": start.resolve()})
    return settings


def check_same_parent_runs(settings: TrainSettings, run: Run) -> None:
    """On resuming. The run's split was made for what its first ones had seen."""
    record, manifest = run.record(), run.manifest()
    teacher = finished_run(settings.teacher).record() if settings.teacher else None
    other_teacher = teacher and not (
        record.settings.teacher and {*teacher.classes} == {*record.classes}
    )
    other_weights = record.weights_sha256 not in (None, weights_sha256(settings.weights))
    if other_teacher or other_weights or with_inherited_photos(manifest, settings) != manifest:
        raise InputError(
            f"{run.path} was not started with this teacher or these weights. Say where its own "
            "are with --teacher or --weights, or start a new run."
        )


def _with_architecture_of(run: Run, settings: TrainSettings) -> TrainSettings:
    record, given = run.record(), settings.given()
    if record.kind == "imported":
        raise InputError(
            f"{run.path} is an imported model. --weights takes a run of edgecnn's own."
        )
    own = record.settings.model_dump(
        include={"model", "size", "resize", "depth", "width", *ARCHITECTURE}
    )
    any_size = own["model"] in YOLO_MODELS or find_model(own["model"]).any_size
    free = ("resize", "size") if any_size else ("resize",)
    for key, value in own.items():
        if key not in free and given.get(key, value) != value:
            raise InputError(
                f"--weights keeps the architecture of {run.path}, whose {key} is "
                f"{'the default' if value is None else repr(value)} and not {given[key]!r}. "
                "Drop that setting."
            )
    return settings.over(own)
