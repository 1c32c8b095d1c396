"""Read a run's unlabelled photos (`--unlabelled`), and have them labelled before it trains."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.readers.sources import locate
from edgecnn.data.readers.unlabelled import read_unlabelled
from edgecnn.data.samples import Splits
from edgecnn.leakage.unlabelled import without_held_out
from edgecnn.runs.folder import Run
from edgecnn.runs.photos import build_manifest
from edgecnn.runs.placing import refuse_among_photos
from edgecnn.runs.pool import Pool
from edgecnn.runs.records import Manifest
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import counted
from edgecnn.settings import TrainSettings
from edgecnn.training.defaults import pool_probe_settings

logger = logging.getLogger(__name__)

# DINOv2 takes minutes for this many on a CPU, and their neighbours are found among all pairs.
MOST_UNLABELLED = 20_000
_MOST_MISSING_FRACTION = 0.1


def read_pool(source: Path, labelled: Dataset, run: Run) -> Dataset:
    """Read the unlabelled photos of a new run, and refuse a folder that cannot be meant."""
    if not source.exists():
        raise InputError(f"{source} does not exist. Give --unlabelled a folder of photos.")
    root = locate(source)
    refuse_among_photos(run.path, root)
    folder = root.resolve()
    inside = [photo for photo in labelled.photos if photo.path.resolve().is_relative_to(folder)]
    if inside and {photo.label for photo in inside} == {folder.name}:
        raise InputError(
            f"{source} is inside {labelled.root}, where its photos count as the class "
            f"{folder.name!r}. Move it out of that folder."
        )
    unlabelled = read_unlabelled(root)
    if not unlabelled.photos:
        raise InputError(f"There is no photo in {source}. Give --unlabelled a folder of them.")
    return unlabelled


def with_labelled_pool(
    manifest: Manifest, unlabelled: Dataset, splits: Splits, settings: TrainSettings
) -> Manifest:
    """Label the pool, and record in the manifest which of its photos the run will train on."""
    # Imported late: the framework takes seconds, and bad input should not wait for it.
    from edgecnn.training.pseudo_labelling.pool import label_pool

    training = {photo.sha256 for photo in splits.train.photos}
    new = {photo.sha256: photo for photo in unlabelled.photos if photo.sha256 not in training}
    pool = Pool(len(unlabelled.photos), repeats=len(unlabelled.photos) - len(new))
    # Hashes are as good as random, and the same on every machine.
    photos = tuple(new[sha256] for sha256 in sorted(new)[:MOST_UNLABELLED])
    # A photo that the split left out may be a twin of a test photo, or share its group.
    left_out = {entry.sha256 for entry in manifest.left_out} - training
    held_out = [*splits.val.photos, *splits.test.photos]
    held_out += [photo for photo in photos if photo.sha256 in left_out or _is_held_out(photo)]
    usable, copies = without_held_out(
        replace(unlabelled, photos=photos), held_out, near_duplicates=settings.near_copies
    )
    pool = replace(pool, over_limit=len(new) - len(photos), held_out=copies)
    if usable.photos:
        pool = label_pool(pool, usable, splits, pool_probe_settings(settings))
    logger.info(" ".join(pool.summary))
    # Even a photo without a pseudo-label has shaped those of its neighbours.
    seen = build_manifest(usable, {}, False, None).photos if pool.pseudo_labels else ()
    hashes = {entry.sha256 for entry in seen}
    inherited = tuple(entry for entry in manifest.inherited if entry.sha256 not in hashes)
    return replace(manifest, pool=pool, unlabelled=seen, inherited=inherited)


def find_pool(source: Path | None, pool: Pool | None) -> Sequence[Photo]:
    """Find the unlabelled photos that a run trains on or shows, by their content."""
    if not (source and pool):
        return ()
    present = read_unlabelled(locate(source)).photos if source.exists() else ()
    needed = pool.pseudo_labels or {}
    if missing := len(needed.keys() - {photo.sha256 for photo in present}):
        problem = (
            f"{source} lacks {missing:,} of the run's {counted(len(needed), 'unlabelled photo')}."
        )
        if missing > _MOST_MISSING_FRACTION * len(needed):
            raise InputError(f"{problem} Say where they are now with --unlabelled.")
        logger.warning(f"{problem} Going on without them.")
    return present


def save_photos_to_label(run: Run, unlabelled: Sequence[Photo]) -> None:
    """Store the thumbnails of the unlabelled photos that the report shows."""
    if pool := run.manifest().pool:
        run.save_thumbnails(pool.to_label, unlabelled)


def _is_held_out(photo: Photo) -> bool:
    """Whether the user put it in a validation or test folder of the pool's own."""
    return photo.split in ("val", "test")
