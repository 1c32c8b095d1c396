"""What train, audit and the import of a Keras model all do with their photos first."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from edgecnn import __version__
from edgecnn.data.bit_depth import with_bit_depth
from edgecnn.data.classes import check_classes
from edgecnn.data.photos import Dataset
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.annotations.marks import warn_of_faults
from edgecnn.data.readers.builtin import DIGITS
from edgecnn.data.readers.sources import locate, short_name, source_to_store
from edgecnn.data.samples import Splits, keep_readable
from edgecnn.data.scan import Scan
from edgecnn.data.split.exclusions import REASONS
from edgecnn.data.split.groups import with_groups
from edgecnn.data.split.splitter import SplitResult, limit_training_photos, split_dataset
from edgecnn.data.split.stratify import SplitFractions
from edgecnn.leakage.earlier_splits import earlier_splits
from edgecnn.leakage.parent_runs import (
    exclude_seen_test_photos,
    parent_runs,
    parent_splits,
    with_inherited_photos,
)
from edgecnn.models.registry import find_model
from edgecnn.models.yolo import YOLO_MODELS
from edgecnn.runs.folder import Run
from edgecnn.runs.photos import build_manifest
from edgecnn.runs.placing import place_run, refuse_among_photos
from edgecnn.runs.records import RUN_FORMAT, Manifest, RunRecord
from edgecnn.runs.sweep_split import load_split, sweep_of_trial
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.settings import ResolvedTraining, TrainSettings
from edgecnn.tasks import TASKS, Task, task_of
from edgecnn.text import counted, listed
from edgecnn.trainers.parents import weights_sha256

logger = logging.getLogger(__name__)

_MOST_NAMES = 10


@dataclass(frozen=True)
class NewRun:
    """A new run's place and its photos. Nothing has been written, nor any photo decoded."""

    run: Run
    data: str | Path
    found: Dataset

    @classmethod
    def of(
        cls,
        data: str | Path | None,
        out: Path | None,
        force: bool,
        task: Task | None = TASKS[CLASSIFICATION],
    ) -> "NewRun":
        """Without a `task`, the kind of labels decides."""
        if data is None:
            logger.info(f"No DATA was given, so this trains on the built-in {DIGITS!r}.")
            data = DIGITS
        root = locate(data)
        run = place_run(out, root, short_name(data), force=force)
        found = (task or task_of(root)).read_labels(root)
        for folder in {photo.path.parent for photo in found.photos if photo.boxes is not None}:
            refuse_among_photos(run.path, folder)  # a data.yaml may point anywhere
        warn_of_faults(found.faults)
        check_classes(found)
        return cls(run, data, found)

    def split_photos(self, settings: TrainSettings) -> tuple[Manifest, Splits]:
        """Split the photos, and decode them at the size that `settings` gives."""
        cache = PixelCache(with_bit_depth(settings.preprocessing, self.found))
        dataset, manifest = split_and_cached(self.found, settings, cache, self.run.path)
        return manifest, Splits.of(dataset, dataset.classes, cache)

    def record(self, settings: ResolvedTraining, splits: Splits) -> RunRecord:
        """Describe the run as it starts."""
        return RunRecord(
            format=RUN_FORMAT,
            task=self.found.task,
            data=source_to_store(self.data),
            classes=tuple(splits.train.classes),
            preprocessing=splits.train.cache.preprocessing,
            settings=settings,
            versions={"edgecnn": __version__},
            started=datetime.now(UTC),
            weights_sha256=weights_sha256(settings.weights),
        )


def task_of_model(settings: TrainSettings) -> Task | None:
    """None if the data is to decide."""
    if settings.model is None:
        return None
    spec = YOLO_MODELS.get(settings.model)
    if not spec:
        find_model(settings.model)
    return TASKS[spec.task if spec else CLASSIFICATION]


def scan_dataset(found: Dataset, settings: TrainSettings) -> tuple[Scan, str | None]:
    """Also gives the rule that made the groups."""
    dataset, grouped_by = with_groups(found, settings.group_by)
    return Scan.of(dataset, near_duplicates=settings.near_copies), grouped_by


def choose_splits(
    scan: Scan, grouped_by: str | None, settings: TrainSettings, runs_folder: Path
) -> SplitResult:
    if sweep := sweep_of_trial(settings.split_from, runs_folder):
        return load_split(sweep, scan.dataset)
    earlier, runs = earlier_splits(scan.dataset, settings, grouped_by, runs_folder)
    earlier |= parent_splits(settings)
    if runs:
        logger.info(
            f"Keeping the sides that {listed([str(run) for run in runs], 3)} gave "
            f"{counted(len(earlier), 'photo')}. `--split-from none` would start afresh."
        )
    seen = {entry.sha256 for run in parent_runs(settings) for entry in run.manifest().seen}
    return split_dataset(
        scan, SplitFractions(settings.val_fraction, settings.test_fraction), earlier, seen
    )


def split_and_cached(
    found: Dataset, settings: TrainSettings, cache: PixelCache, run_path: Path
) -> tuple[Dataset, Manifest]:
    """Checked, split and cached. What was left out, or needs a look, is named."""
    scan, grouped_by = scan_dataset(found, settings)
    split_result = choose_splits(scan, grouped_by, settings, run_path.parent)
    for earlier in parent_runs(settings):
        split_result = exclude_seen_test_photos(split_result, scan, earlier)
    tell_of_division(scan, split_result)
    dataset = split_result.dataset
    if settings.per_class:
        dataset = limit_training_photos(dataset, settings.per_class)
    dataset = keep_readable(dataset, cache)
    manifest = build_manifest(dataset, split_result.left_out, found.has_own_test_split, grouped_by)
    return dataset, with_inherited_photos(manifest, settings)


def tell_of_division(scan: Scan, split_result: SplitResult) -> None:
    name_of, names = scan.dataset.name_of, defaultdict(list)
    for photo, why in split_result.left_out.items():
        names[why].append(name_of(photo.path))
    for why, paths in names.items():
        logger.log(
            logging.INFO if why == "repeat" else logging.WARNING,
            f"Leaving out {counted(len(paths), 'photo')}, each because {REASONS[why]}: "
            f"{listed(sorted(paths), _MOST_NAMES)}.",
        )
    if sets := scan.near_duplicates:
        logger.info(f"Each of {counted(len(sets), 'set')} of near copies stays on one side.")
    kept = [[p for p in files if p not in split_result.left_out] for files in scan.duplicates]
    doubts = {
        "near copies in different classes": [
            photo for files in kept if len({p.label for p in files}) > 1 for photo in files
        ],
        "files that may not be photos": [
            p for p in scan.outliers if p not in split_result.left_out
        ],
    }
    for what, photos in doubts.items():
        if photos:
            paths = [name_of(photo.path) for photo in photos]
            logger.warning(f"Keeping {what}: {listed(paths, 4)}. `edgecnn audit` shows them.")
    for note in split_result.notes:
        logger.warning(note)
