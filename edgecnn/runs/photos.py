"""Record a run's photos, and find them again by content."""

import logging
from dataclasses import replace
from pathlib import Path

from edgecnn.data.cache import PixelCache
from edgecnn.data.photos import Dataset, Photo, Split
from edgecnn.data.samples import Samples, keep_readable
from edgecnn.data.sources import locate
from edgecnn.runs.folder import Run
from edgecnn.runs.records import Manifest, ManifestEntry
from edgecnn.runtime.errors import InputError
from edgecnn.tasks import TASKS
from edgecnn.text import counted, listed, printable

logger = logging.getLogger(__name__)

# People delete a few bad photos after reading a report. Past this share it is another data set.
_MISSING_ALLOWED = 0.1


def manifest_of(dataset: Dataset, *, own_test_split: bool) -> Manifest:
    entries = tuple(
        ManifestEntry(
            p.sha256, printable(p.path.relative_to(dataset.root).as_posix()), p.label, p.split
        )
        for p in dataset.photos
        if p.split
    )
    return Manifest(entries, dataset.skipped, own_test_split)


def find_photos(run: Run, data: str | Path | None, *splits: Split) -> list[Samples]:
    """The run's photos of each split, from `data` or else from where they were at training."""
    record, manifest = run.record(), run.manifest()
    if data is None and Path(record.data).is_absolute() and not Path(record.data).is_dir():
        raise InputError(
            f"The photos of {run.path} are no longer in {record.data}. "
            "Say where they are now with --data."
        )
    dataset = TASKS[record.task].read_labels(locate(data or record.data))
    paths = {photo.sha256: photo.path for photo in dataset.photos}
    cache = PixelCache(record.preprocessing)
    sides = []
    for split in splits:
        entries = manifest.side(split)
        missing = [entry.path for entry in entries if entry.sha256 not in paths]
        lacks = (
            f"{dataset.root} lacks {len(missing):,} of the run's "
            f"{counted(len(entries), f'{split} photo')}: {listed(missing, 3)}."
        )
        if len(missing) > _MISSING_ALLOWED * len(entries):
            raise InputError(f"{lacks} Give the folder that it was trained on as --data.")
        if missing:
            logger.warning(f"{lacks} Going on without them.")
        photos = tuple(
            Photo(e.sha256, paths[e.sha256], e.label, split) for e in entries if e.sha256 in paths
        )
        readable = keep_readable(replace(dataset, photos=photos), cache)
        sides.append(Samples(readable.photos, record.classes, cache))
    return sides
