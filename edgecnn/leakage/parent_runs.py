"""Keep what a run's parents have seen out of its test split.

A parent run is the teacher, or the run that `--weights` names. Each manifest also lists what the
run's own parents saw, so the guarantee holds along a whole chain of runs.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from edgecnn.data.classes import unmeasured_classes
from edgecnn.data.photos import Dataset, Photo, Split
from edgecnn.data.scan import Scan
from edgecnn.data.split.exclusions import ExclusionReason
from edgecnn.data.split.splitter import SplitResult
from edgecnn.leakage.duplicates import with_duplicates
from edgecnn.leakage.held_out import unseen_by_run
from edgecnn.models.yolo import YOLO_MODELS
from edgecnn.runs.finding import finished_run
from edgecnn.runs.folder import Run
from edgecnn.runs.records import Manifest, ManifestEntry
from edgecnn.runtime.errors import InputError
from edgecnn.settings import TrainSettings

logger = logging.getLogger(__name__)


def parent_runs(settings: TrainSettings) -> list[Run]:
    """Return the run that gives the starting weights and the teacher, where there are any."""
    runs = []
    if settings.start_run:
        runs.append(finished_run(settings.start_run, encoders=True))
    if settings.teacher:
        runs.append(finished_run(settings.teacher))
    return runs


def check_test_split_is_unseen(settings: TrainSettings, dataset: Dataset) -> None:
    """Refuse a parent run, and warn of a checkpoint, whose training photos are unknown.

    Either is fine when the user has chosen the test split.
    """
    parents = parent_runs(settings)
    if dataset.has_own_test_split:
        return
    if _is_unknown_checkpoint(settings):
        logger.warning(
            f"If {settings.weights} was trained on these photos, the scores will be too high. Give "
            "--weights the run that made it, or give the data a test split that it has not seen."
        )
    for parent in parents:
        if not parent.knows_its_photos:
            raise InputError(
                f"{parent.path} learned elsewhere, perhaps from any of these photos. "
                f"Give {dataset.root} a `test` folder that it has not seen, beside `train`."
            )


def with_parent_grouping(settings: TrainSettings, dataset: Dataset) -> TrainSettings:
    """Return the settings with a parent run's `group_by`, unless the user gave one."""
    for parent in parent_runs(settings):
        # An unrelated data set may have no such groups.
        is_related = parent.path == settings.teacher or _shares_photos(parent, dataset.photos)
        group_by = parent.record().settings.group_by
        if is_related and group_by:
            settings = settings.over({"group_by": group_by})
    return settings


def parent_splits(settings: TrainSettings) -> dict[str, Split]:
    """Return the split that the parent runs gave each labelled photo, by hash."""
    manifests = [parent.manifest() for parent in parent_runs(settings)]
    return {
        entry.sha256: entry.split
        for manifest in manifests
        for entry in (*manifest.inherited, *manifest.photos)
        if entry.label
    }


def exclude_seen_test_photos(split_result: SplitResult, scan: Scan, parent: Run) -> SplitResult:
    """Leave out the test photos that a parent run saw, with their near-duplicates and groups.

    Duplicates and groups are judged twice: by the parent's settings, and by the new run's.
    """
    dataset = split_result.dataset
    test_photos = dataset.in_split("test")
    candidates = replace(dataset, photos=tuple(test_photos))
    if not _shares_groups(parent, dataset.photos):
        ungrouped = tuple(replace(photo, group=None) for photo in test_photos)
        candidates = replace(dataset, photos=ungrouped, columns={})
    unseen = {photo.sha256 for photo in unseen_by_run(parent, candidates)}

    seen = {entry.sha256 for entry in parent.manifest().seen}
    unseen -= with_duplicates(seen, [*scan.near_duplicates, *_hashes_by_group(scan.dataset)])
    if not unseen:
        is_encoder = parent.record().kind == "encoder"
        remedy = "pretrain with --labels" if is_encoder else "train it on this split"
        raise InputError(
            f"{parent.path} has seen every test photo of {dataset.root}. "
            f"Give test photos that it has not seen, or {remedy}."
        )

    excluded: dict[Photo, ExclusionReason] = {
        photo: "taught" for photo in test_photos if photo.sha256 not in unseen
    }
    kept = replace(dataset, photos=tuple(p for p in dataset.photos if p not in excluded))
    return SplitResult(kept, split_result.left_out | excluded, unmeasured_classes(kept))


def with_inherited_photos(manifest: Manifest, settings: TrainSettings) -> Manifest:
    """Record in a manifest the photos that its parent runs saw and it does not."""
    parents = parent_runs(settings)
    manifest = replace(manifest, inherited=())
    seen_here = {entry.sha256 for entry in manifest.seen}
    inherited = []
    for parent in parents:
        keeps_groups = _shares_groups(parent, manifest.photos)
        for entry in parent.manifest().seen:
            if entry.sha256 not in seen_here:
                inherited.append(entry if keeps_groups else replace(entry, group=None))
    is_unknown = _is_unknown_checkpoint(settings) or not all(p.knows_its_photos for p in parents)
    return replace(
        manifest, inherited=tuple(dict.fromkeys(inherited)), inherited_unknown=is_unknown
    )


def _hashes_by_group(dataset: Dataset) -> list[list[str]]:
    groups = defaultdict(list)
    for photo in dataset.photos:
        if photo.group:
            groups[photo.group].append(photo.sha256)
    return list(groups.values())


def _is_unknown_checkpoint(settings: TrainSettings) -> bool:
    """Whether `weights` is a YOLO checkpoint that Ultralytics did not publish."""
    spec = YOLO_MODELS.get(settings.model) if settings.model else None
    if not (spec and settings.weights) or settings.start_run:
        return False
    return settings.weights.name != spec.checkpoint


def _shares_photos(run: Run, photos: Sequence[Photo | ManifestEntry]) -> bool:
    hashes = {photo.sha256 for photo in photos}
    manifest = run.manifest()
    return any(entry.sha256 in hashes for entry in (*manifest.photos, *manifest.inherited))


def _shares_groups(run: Run, photos: Sequence[Photo | ManifestEntry]) -> bool:
    """Whether group names mean the same in both. Unrelated data sets may each have a group 1."""
    labels = {photo.label for photo in photos}
    return labels <= set(run.record().classes) or _shares_photos(run, photos)
