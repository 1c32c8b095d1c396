"""The earlier runs that a new one learns from: its teacher, and the run whose weights it takes.

Whatever they saw, or their own forebears saw, is no test photo of the new run.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgecnn.data.classes import unmeasured_classes
from edgecnn.data.photos import Dataset, Photo, Split
from edgecnn.data.scan import Scan
from edgecnn.data.split.splitter import ExclusionReason, SplitResult
from edgecnn.leakage.held_out import unseen_by_run
from edgecnn.models.registry import find_model
from edgecnn.models.yolo import YOLO_MODELS
from edgecnn.runs.finding import finished_run
from edgecnn.runs.folder import Run
from edgecnn.runs.records import Manifest, ManifestEntry
from edgecnn.runtime.errors import InputError
from edgecnn.settings import ARCHITECTURE, TrainSettings
from edgecnn.storage import file_sha256
from edgecnn.text import listed

logger = logging.getLogger(__name__)


def parent_runs(settings: TrainSettings) -> list[Run]:
    runs = [finished_run(settings.start_run, encoders=True)] if settings.start_run else []
    return [*runs, finished_run(settings.teacher)] if settings.teacher else runs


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
    if weights and weights.suffix == ".pt" and "model" not in settings.given():
        if weights.stem not in YOLO_MODELS:
            raise InputError(f"Say which model {weights} is, as in --model yolov8n.")
        return settings.over({"model": weights.stem})
    return settings


def with_parent_runs(settings: TrainSettings, found: Dataset) -> TrainSettings:
    """Refuses those that do not suit these photos. Their paths then hold from any folder."""
    if _is_unknown_checkpoint(settings) and not found.has_own_test_split:
        logger.warning(
            f"If {settings.weights} was trained on these photos, the scores will be too high. Give "
            "--weights the run that made it, or give the data a test split that it has not seen."
        )
    for run in parent_runs(settings):
        if not (run.knows_its_photos or found.has_own_test_split):
            raise InputError(
                f"{run.path} learned elsewhere, perhaps from any of these photos. "
                f"Give {found.root} a `test` folder that it has not seen, beside `train`."
            )
        # Other photos may have no such groups.
        follows = run.path == settings.teacher or _shares_photos(run, found.photos)
        if follows and (group_by := run.record().settings.group_by):
            settings = settings.over({"group_by": group_by})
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


def parent_splits(settings: TrainSettings) -> dict[str, Split]:
    manifests = [run.manifest() for run in parent_runs(settings)]
    return {e.sha256: e.split for m in manifests for e in (*m.inherited, *m.photos) if e.label}


def exclude_seen_test_photos(split_result: SplitResult, scan: Scan, earlier: Run) -> SplitResult:
    """By the earlier run's rules for copies and groups, and by the new one's."""
    dataset, tests = split_result.dataset, split_result.dataset.in_split("test")
    offered = replace(dataset, photos=tuple(tests))
    if not _shares_groups(earlier, dataset.photos):
        offered = replace(dataset, photos=tuple(replace(p, group=None) for p in tests), columns={})
    unseen = {photo.sha256 for photo in unseen_by_run(earlier, offered)}
    seen, groups = {entry.sha256 for entry in earlier.manifest().seen}, defaultdict(list)
    for photo in scan.dataset.photos:
        groups[photo.group or photo.sha256].append(photo)
    for together in (*scan.duplicates, *groups.values()):
        if any(photo.sha256 in seen for photo in together):
            unseen -= {photo.sha256 for photo in together}
    if not unseen:
        remedy = (
            "pretrain with --labels"
            if earlier.record().kind == "encoder"
            else "train it on this split"
        )
        raise InputError(
            f"{earlier.path} has seen every test photo of {dataset.root}. "
            f"Give test photos that it has not seen, or {remedy}."
        )
    taught: dict[Photo, ExclusionReason] = {
        photo: "taught" for photo in tests if photo.sha256 not in unseen
    }
    kept = replace(dataset, photos=tuple(p for p in dataset.photos if p not in taught))
    return SplitResult(kept, split_result.left_out | taught, unmeasured_classes(kept))


def with_inherited_photos(manifest: Manifest, settings: TrainSettings) -> Manifest:
    runs, manifest = parent_runs(settings), replace(manifest, inherited=())
    own = {entry.sha256 for entry in manifest.seen}
    theirs = []
    for run in runs:
        entries, related = run.manifest().seen, _shares_groups(run, manifest.photos)
        theirs += [e if related else replace(e, group=None) for e in entries if e.sha256 not in own]
    unknown = _is_unknown_checkpoint(settings) or not all(run.knows_its_photos for run in runs)
    return replace(manifest, inherited=tuple(dict.fromkeys(theirs)), inherited_unknown=unknown)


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


def _is_unknown_checkpoint(settings: TrainSettings) -> bool:
    """Not Ultralytics' own, and so perhaps trained on these very photos."""
    spec, weights = YOLO_MODELS.get(settings.model), settings.weights
    return bool(spec and weights and not settings.start_run and weights.name != spec.checkpoint)


def _shares_photos(run: Run, photos: Sequence[Photo | ManifestEntry]) -> bool:
    hashes, manifest = {photo.sha256 for photo in photos}, run.manifest()
    return any(entry.sha256 in hashes for entry in (*manifest.photos, *manifest.inherited))


def _shares_groups(run: Run, photos: Sequence[Photo | ManifestEntry]) -> bool:
    """Two unrelated data sets may both have a group named 1."""
    return {*run.record().classes} >= {p.label for p in photos} or _shares_photos(run, photos)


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
