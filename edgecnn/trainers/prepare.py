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
from edgecnn.data.readers.annotations.marks import warn_of
from edgecnn.data.readers.builtin import DIGITS
from edgecnn.data.readers.sources import locate, remembered, short_name
from edgecnn.data.samples import Splits, keep_readable
from edgecnn.data.scan import Scan
from edgecnn.data.split.groups import with_groups
from edgecnn.data.split.splitter import REASONS, SplitResult, split_dataset, with_fewer_for_training
from edgecnn.data.split.stratify import SplitFractions
from edgecnn.leakage.earlier_splits import earlier_splits
from edgecnn.leakage.parent_runs import (
    parent_runs,
    parent_splits,
    weights_sha256,
    with_inheritance,
    without_seen_tests,
)
from edgecnn.models.registry import find_model
from edgecnn.models.yolo import YOLO_MODELS
from edgecnn.runs.folder import Run
from edgecnn.runs.photos import manifest_of
from edgecnn.runs.placing import place_run, refuse_among_photos
from edgecnn.runs.records import RUN_FORMAT, Manifest, RunRecord
from edgecnn.runs.sweep_split import stored_division, sweep_of_trial
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.settings import TrainSettings
from edgecnn.tasks import TASKS, Task, task_of
from edgecnn.text import counted, listed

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
        warn_of(found.faults)
        check_classes(found)
        return cls(run, data, found)

    def prepared(self, settings: TrainSettings) -> tuple[RunRecord, Manifest, Splits]:
        cache = PixelCache(with_bit_depth(settings.preprocessing, self.found))
        dataset, manifest = split_and_cached(self.found, settings, cache, self.run.path)
        record = RunRecord(
            format=RUN_FORMAT,
            task=dataset.task,
            data=remembered(self.data),
            classes=dataset.classes,
            preprocessing=cache.rule,
            settings=settings,
            versions={"edgecnn": __version__},
            started=datetime.now(UTC),
            weights_sha256=weights_sha256(settings.weights),
        )
        return (record, manifest, Splits.of(dataset, dataset.classes, cache))


def task_of_model(settings: TrainSettings) -> Task | None:
    """None if the data is to decide."""
    if "model" not in settings.given():
        return None
    spec = YOLO_MODELS.get(settings.model)
    if not spec:
        find_model(settings.model)
    return TASKS[spec.task if spec else CLASSIFICATION]


def scan_dataset(found: Dataset, settings: TrainSettings) -> tuple[Scan, str | None]:
    """Also gives the rule that made the groups."""
    dataset, grouped_by = with_groups(found, settings.group_by)
    return Scan.of(dataset, near_copies=settings.near_copies), grouped_by


def choose_splits(
    survey: Scan, grouped_by: str | None, settings: TrainSettings, runs_folder: Path
) -> SplitResult:
    if sweep := sweep_of_trial(settings.split_from, runs_folder):
        return stored_division(sweep, survey.dataset)
    earlier, runs = earlier_splits(survey.dataset, settings, grouped_by, runs_folder)
    earlier |= parent_splits(settings)
    if runs:
        logger.info(
            f"Keeping the sides that {listed([str(run) for run in runs], 3)} gave "
            f"{counted(len(earlier), 'photo')}. `--split-from none` would start afresh."
        )
    seen = {entry.sha256 for run in parent_runs(settings) for entry in run.manifest().seen}
    return split_dataset(
        survey, SplitFractions(settings.val_fraction, settings.test_fraction), earlier, seen
    )


def split_and_cached(
    found: Dataset, settings: TrainSettings, cache: PixelCache, run_path: Path
) -> tuple[Dataset, Manifest]:
    """Checked, split and cached. What was left out, or needs a look, is named."""
    survey, grouped_by = scan_dataset(found, settings)
    division = choose_splits(survey, grouped_by, settings, run_path.parent)
    for earlier in parent_runs(settings):
        division = without_seen_tests(division, survey, earlier)
    tell_of_division(survey, division)
    dataset = division.dataset
    if settings.per_class:
        dataset = with_fewer_for_training(dataset, settings.per_class)
    dataset = keep_readable(dataset, cache)
    manifest = manifest_of(dataset, division.left_out, found.has_own_test_split, grouped_by)
    return dataset, with_inheritance(manifest, settings)


def tell_of_division(survey: Scan, division: SplitResult) -> None:
    name_of, names = survey.dataset.name_of, defaultdict(list)
    for photo, why in division.left_out.items():
        names[why].append(name_of(photo.path))
    for why, paths in names.items():
        logger.log(
            logging.INFO if why == "repeat" else logging.WARNING,
            f"Leaving out {counted(len(paths), 'photo')}, each because {REASONS[why]}: "
            f"{listed(sorted(paths), _MOST_NAMES)}.",
        )
    if sets := survey.near_copies:
        logger.info(f"Each of {counted(len(sets), 'set')} of near copies stays on one side.")
    kept = [[p for p in files if p not in division.left_out] for files in survey.copies]
    doubts = {
        "near copies in different classes": [
            photo for files in kept if len({p.label for p in files}) > 1 for photo in files
        ],
        "files that may not be photos": [p for p in survey.oddities if p not in division.left_out],
    }
    for what, photos in doubts.items():
        if photos:
            paths = [name_of(photo.path) for photo in photos]
            logger.warning(f"Keeping {what}: {listed(paths, 4)}. `edgecnn audit` shows them.")
    for note in division.notes:
        logger.warning(note)
