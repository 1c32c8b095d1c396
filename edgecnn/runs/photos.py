"""Record a run's photos, and find them again by content."""

import logging
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgecnn.data.hashing import ListedFile, identify
from edgecnn.data.photos import SPLIT_NAMES, SPLITS, Dataset, Photo, Split
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.listing import walk_files
from edgecnn.data.readers.sources import locate, with_more_photos
from edgecnn.data.readers.unlabelled import NO_LABEL
from edgecnn.data.samples import Samples, Splits, keep_readable
from edgecnn.data.split.exclusions import ExclusionReason, LeftOut
from edgecnn.runs.folder import Run
from edgecnn.runs.records import Manifest, ManifestEntry, RunRecord
from edgecnn.runs.relabelling import PresentLabels
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import counted, listed
from edgecnn.tasks import TASKS

logger = logging.getLogger(__name__)

# People delete a few bad photos after reading a report. Past this share it is another data set.
_MAX_MISSING_FRACTION = 0.1
_MAX_UNRELATED = 500


def build_manifest(
    dataset: Dataset,
    left_out: Mapping[Photo, ExclusionReason],
    own_test_split: bool,
    grouped_by: str | None,
) -> Manifest:
    """Record which photos are in which split, and which were left out."""
    name_of = dataset.name_of
    entries = tuple(
        ManifestEntry(p.sha256, name_of(p.path), p.label, p.split, p.group)
        for p in dataset.photos
        if p.split
    )
    excluded = tuple(
        LeftOut.of(p.sha256, name_of(p.path), reason) for p, reason in left_out.items()
    )
    return Manifest(entries, dataset.skipped, own_test_split, excluded, grouped_by)


def read_sources(record: RunRecord, data: str | Path | None = None) -> Dataset:
    """Read a run's sources as they are now. `data` is where the first has moved to.

    A further source that is gone is skipped, since its photos may have been moved into the first.
    """
    dataset = TASKS[record.task].read_labels(locate(data or record.data))
    for source in record.more_data:
        with suppress(InputError):
            dataset = with_more_photos(dataset, [source])
    return dataset


def find_splits(run: Run, data: str | Path | None, *, optional: Split | None = None) -> Splits:
    """Find the run's photos of all three splits, as `find_photos` does."""
    return Splits(*find_photos(run, data, *SPLITS, optional=optional))


def find_photos(
    run: Run, data: str | Path | None, *splits: Split, optional: Split | None = None
) -> list[Samples]:
    """Find the run's photos of each split, in `data` or else where they were at training.

    They have their present labels, but an unfinished run goes on training with those that it began
    with. The `optional` split may have lost any number of its photos.
    """
    record = run.record()
    manifest = run.manifest()
    if data is None and Path(record.data).is_absolute() and not Path(record.data).exists():
        raise InputError(
            f"The photos of {run.path} are no longer in {record.data}. "
            "Say where they are now with --data."
        )
    dataset = read_sources(record, data)
    cache = PixelCache(record.preprocessing)
    present = PresentLabels.of(dataset, record.classes, manifest.photos)
    present.log_renamed_classes()
    samples = []
    for split in splits:
        entries = manifest.in_split(split)
        photos = load_entries(entries, dataset, cache, optional=split == optional)
        readable = {photo.sha256 for photo in photos}
        relabelling = present.applied_to([e for e in entries if e.sha256 in readable])
        if split != "test" and not record.finished and record.task == CLASSIFICATION:
            relabelling.warn_of_old_labels()
        elif relabelling.shows_a_class:
            relabelling.warn_of_changes()
            photos = relabelling.photos
        elif split != optional and any(photo.class_names for photo in photos):
            raise InputError(
                f"None of the run's {SPLIT_NAMES[split]} photos is still in one of its classes in "
                f"{dataset.root}. Train again on the present classes."
            )
        else:
            relabelling.warn_of_changes()
            photos = () if split == optional else relabelling.photos
        samples.append(Samples(photos, record.classes, cache))
    return samples


def load_entries(
    entries: Sequence[ManifestEntry], dataset: Dataset, cache: PixelCache, *, optional: bool = False
) -> Sequence[Photo]:
    """Find and decode one split's photos by hash, with the labels that the run recorded.

    Raise if too many are missing, unless the split is `optional`.
    """
    present = {photo.sha256: photo for photo in dataset.photos}
    if missing := [entry.path for entry in entries if entry.sha256 not in present]:
        problem = (
            f"{dataset.root} lacks {len(missing):,} of the run's "
            f"{counted(len(entries), f'{entries[0].split} photo')}: {listed(missing, 3)}."
        )
        if not optional and len(missing) > _MAX_MISSING_FRACTION * len(entries):
            raise InputError(f"{problem} Give the folder that it was trained on as --data.")
        logger.warning(f"{problem} Going on without them.")
    photos = (
        replace(present[e.sha256], label=e.label, split=e.split, group=None)
        for e in entries
        if e.sha256 in present
    )
    return keep_readable(replace(dataset, photos=tuple(photos)), cache).photos


def unrelated_photos(run: Run, data: str | Path) -> Samples:
    """Sample the photos anywhere below a folder, unlabelled, as out-of-distribution inputs."""
    source = locate(data)
    record = run.record()
    if source.is_dir():
        paths = list(walk_files(source))
    else:
        paths = sorted(photo.path for photo in TASKS[record.task].read_labels(source).photos)
    paths = random.Random(0).sample(paths, min(len(paths), _MAX_UNRELATED))
    dataset = identify(source, (), [ListedFile(path, NO_LABEL, None) for path in paths], {})
    run_hashes = {entry.sha256 for entry in run.manifest().photos}
    if any(photo.sha256 in run_hashes for photo in dataset.photos):
        raise InputError(
            f"{source} holds photos of the run itself. Give --unrelated another data set."
        )
    cache = PixelCache(record.preprocessing)
    photos = keep_readable(dataset, cache).photos
    if not photos:
        raise InputError(
            f"There is no readable photo in {source}. Give --unrelated a folder of them."
        )
    return Samples(photos, [NO_LABEL], cache)
