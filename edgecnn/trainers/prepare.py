"""Prepare a data set for training: scan it, split it without leakage, and decode its photos."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.samples import keep_readable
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
from edgecnn.runs.photos import build_manifest
from edgecnn.runs.records import Manifest
from edgecnn.runs.sweep_split import load_split, sweep_of_trial
from edgecnn.runtime.text import counted, listed
from edgecnn.settings import TrainSettings

logger = logging.getLogger(__name__)

_MOST_NAMES = 10


def scan_dataset(dataset: Dataset, settings: TrainSettings) -> tuple[Scan, str | None]:
    """Find the groups, duplicates and outliers. Also return what the photos were grouped by."""
    grouped, grouped_by = with_groups(dataset, settings.group_by)
    return Scan.of(grouped, near_duplicates=settings.near_copies), grouped_by


def choose_splits(
    scan: Scan, grouped_by: str | None, settings: TrainSettings, runs_folder: Path
) -> SplitResult:
    """Assign each photo to a split, keeping any that a sweep or an earlier run gave it."""
    if sweep := sweep_of_trial(settings.split_from, runs_folder):
        return load_split(sweep, scan.dataset)
    earlier, earlier_runs = earlier_splits(scan.dataset, settings, grouped_by, runs_folder)
    earlier |= parent_splits(settings)
    if earlier_runs:
        logger.info(
            f"Keeping the split that {listed([str(run) for run in earlier_runs], 3)} gave "
            f"{counted(len(earlier), 'photo')}. `--split-from none` would start afresh."
        )
    seen = {entry.sha256 for run in parent_runs(settings) for entry in run.manifest().seen}
    fractions = SplitFractions(settings.val_fraction, settings.test_fraction)
    return split_dataset(scan, fractions, earlier, seen)


def split_and_decode(
    dataset: Dataset, settings: TrainSettings, cache: PixelCache, run_path: Path
) -> tuple[Dataset, Manifest]:
    """Scan and split the photos, and decode them into `cache`. Return those that the run uses."""
    scan, grouped_by = scan_dataset(dataset, settings)
    split_result = choose_splits(scan, grouped_by, settings, run_path.parent)
    for parent in parent_runs(settings):
        split_result = exclude_seen_test_photos(split_result, scan, parent)
    log_split(scan, split_result)
    used = split_result.dataset
    if settings.per_class:
        used = limit_training_photos(used, settings.per_class)
    used = keep_readable(used, cache)
    manifest = build_manifest(used, split_result.left_out, dataset.has_own_test_split, grouped_by)
    return used, with_inherited_photos(manifest, settings)


def log_split(scan: Scan, split_result: SplitResult) -> None:
    """Name the photos that were left out, and those that were kept but deserve a look."""
    left_out = split_result.left_out
    names_by_reason = defaultdict(list)
    for photo, reason in left_out.items():
        names_by_reason[reason].append(scan.dataset.name_of(photo.path))
    for reason, names in names_by_reason.items():
        logger.log(
            logging.INFO if reason == "repeat" else logging.WARNING,
            f"Leaving out {counted(len(names), 'photo')}, each because {REASONS[reason]}: "
            f"{listed(sorted(names), _MOST_NAMES)}.",
        )
    if scan.near_duplicates:
        logger.info(
            f"Found {counted(len(scan.near_duplicates), 'set')} of near-duplicates. "
            "Each set stays within one split."
        )
    with_conflicting_labels = []
    for duplicates in scan.duplicates:
        kept = [photo for photo in duplicates if photo not in left_out]
        if len({photo.label for photo in kept}) > 1:
            with_conflicting_labels += kept
    outliers = [photo for photo in scan.outliers if photo not in left_out]
    _warn_of_kept("near-duplicates in different classes", with_conflicting_labels, scan.dataset)
    _warn_of_kept("files that may not be photos", outliers, scan.dataset)
    for note in split_result.notes:
        logger.warning(note)


def _warn_of_kept(description: str, photos: Sequence[Photo], dataset: Dataset) -> None:
    if photos:
        names = [dataset.name_of(photo.path) for photo in photos]
        logger.warning(f"Keeping {description}: {listed(names, 4)}. `edgecnn audit` shows them.")
