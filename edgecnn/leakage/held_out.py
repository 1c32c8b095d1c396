"""Choose photos to score on that none of the models has seen."""

import logging
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgecnn.data.dedup.fingerprints import Fingerprints
from edgecnn.data.dedup.search import near_duplicate_sets
from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.readers.annotations.faults import warn_of_faults
from edgecnn.data.readers.sources import locate
from edgecnn.data.readers.unlabelled import NO_LABEL, read_unlabelled
from edgecnn.data.scan import Scan
from edgecnn.data.split.groups import with_groups
from edgecnn.leakage.duplicates import with_duplicates
from edgecnn.leakage.hash_range import HashRange
from edgecnn.leakage.seen_photos import SeenFilters
from edgecnn.runs.folder import Run
from edgecnn.runs.model_files import ModelFile, common_task
from edgecnn.runs.photos import find_photos
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import counted, listed
from edgecnn.tasks import TASKS

logger = logging.getLogger(__name__)

_NOTABLE_FALSE_POSITIVES = 0.01


def held_out_photos(model_files: Sequence[ModelFile], data: str | Path | None) -> Dataset | None:
    """Choose the photos to score the models on, without any that one of them has seen.

    They come from the test split of `data`, or from all of it if it has none. Without `data` they
    are the first run's test photos, and without a run either the result is None.
    """
    task = common_task(model_files)
    if data is None:
        run = next((model_file.run for model_file in model_files if model_file.run), None)
        return unseen_by_all(model_files, photos_held_out_by(run)) if run else None
    dataset = task.read_labels(locate(data))
    warn_of_faults(dataset.faults)
    if dataset.has_own_test_split:
        dataset = replace(dataset, photos=tuple(dataset.in_split("test")))
    if not dataset.photos:
        raise InputError(f"The class folders in {dataset.root} hold no photos.")
    return unseen_by_all(model_files, dataset)


def photos_held_out_by(run: Run) -> Dataset:
    """Return a run's test photos as a data set."""
    [test] = find_photos(run, None, "test")
    return Dataset(locate(run.record().data), tuple(test.classes), tuple(test.photos))


def unseen_by_all(model_files: Sequence[ModelFile], dataset: Dataset) -> Dataset:
    """Drop the photos that any of the models may have seen. Raise if none is left."""
    _warn_of_unchecked([f for f in model_files if not (f.knows_its_photos or f.reference)])
    unseen = list(dataset.photos)
    for run in dict.fromkeys(model_file.run for model_file in model_files if model_file.run):
        unseen = unseen_by_run(run, replace(dataset, photos=tuple(unseen)))
    for model_file in model_files:
        if model_file.model.card and not model_file.run:
            seen = seen_by_file(model_file.model.card, str(model_file.path), dataset)
            unseen = [photo for photo in unseen if photo.sha256 not in seen]
    if not unseen:
        raise InputError(
            f"Every photo in {dataset.root} may have been used to train these models. "
            "Give --data photos that they have not seen, or name a file's run instead of it."
        )
    if left_out := len(dataset.photos) - len(unseen):
        logger.info(f"Leaving out {counted(left_out, 'photo')} that training may have seen.")
    return replace(dataset, photos=tuple(unseen))


def _warn_of_unchecked(model_files: Sequence[ModelFile]) -> None:
    unchecked = []
    for model_file in model_files:
        card = model_file.model.card
        name = str(model_file.path)
        filters = SeenFilters.read(card, name) if card and not model_file.run else None
        if filters and filters.complete:
            logger.warning(
                f"{name} is outside its run, so it recognises its training photos but can miss "
                "their near-duplicates. If any are among these photos, its score is too high."
            )
        else:
            unchecked.append(name)
    if unchecked:
        logger.warning(
            f"Overlap with the training photos is unchecked for {listed(unchecked)}: only a run "
            "that edgecnn trained knows them all. If it has seen these, its score is too high."
        )


def _outside_its_groups(run: Run, dataset: Dataset) -> list[Photo]:
    """Drop the run's groups: a new frame of a site that it trained on is not held out."""
    manifest = run.manifest()
    seen = {entry.group for entry in manifest.seen} - {None}
    if seen:
        dataset = _with_groups_if_any(dataset, manifest.grouped_by)
    return [photo for photo in dataset.photos if photo.group not in seen]


def unseen_by_run(run: Run, dataset: Dataset) -> list[Photo]:
    """Return the photos that are fair to test a run on.

    That excludes what it trained on, validated on or left out, the near-duplicates of what it
    used, and the rest of those photos' groups.
    """
    manifest = run.manifest()
    seen = {entry.sha256 for entry in manifest.seen}
    tested = {entry.sha256 for entry in manifest.in_split("test")}
    left_out = {entry.sha256 for entry in manifest.left_out} - tested
    excluded = seen | left_out
    photos = [p for p in _outside_its_groups(run, dataset) if p.sha256 not in excluded]
    # Its test photos were checked for near-duplicates when it was trained.
    unchecked = [photo for photo in photos if photo.sha256 not in tested]
    if unchecked and run.record().settings.near_copies:
        excluded = with_duplicates(seen, _near_duplicates_with_run(run, seen, unchecked))
    return [photo for photo in photos if photo.sha256 not in excluded]


def _near_duplicates_with_run(run: Run, seen: Set[str], photos: Sequence[Photo]) -> list[list[str]]:
    """Find the sets of near-duplicates among these photos and those that the run has seen."""
    store = Fingerprints()
    trained = _fingerprinted_photos(run, store)
    if lost := len(seen) - len(trained):
        logger.warning(
            f"{counted(lost, 'training photo')} of {run.path} cannot be found, so only exact "
            "copies of those are left out."
        )
    unreadable = store.add(photos)
    combined = trained + [replace(p, split="test") for p in photos if p.sha256 not in unreadable]
    if any(photo.label == NO_LABEL for photo in trained):
        # Without labels, a mirror image counts as a near-duplicate too.
        combined = [replace(photo, label=NO_LABEL) for photo in combined]
    return near_duplicate_sets(combined, store, store.of(photo.sha256 for photo in combined))


def _fingerprinted_photos(run: Run, store: Fingerprints) -> list[Photo]:
    """Fingerprint the photos that the run has seen, if they are in the cache or on the disk."""
    entries = {entry.sha256: entry for entry in run.manifest().seen}
    files: dict[str, Photo] = {}
    for read, data in _data_sources(run):
        if len(files) < len(entries):
            with suppress(InputError):  # the folder may be gone
                files |= {p.sha256: p for p in read(locate(data)).photos if p.sha256 in entries}
    store.add(list(files.values()))
    root = Path(run.record().data)
    photos = []
    for sha256 in store.of(entries):
        entry = entries[sha256]
        photo = files.get(sha256) or Photo(sha256, root / entry.path, entry.label, None)
        photos.append(replace(photo, label=entry.label, split="train"))
    return photos


def _data_sources(run: Run) -> list[tuple[Callable[[Path], Dataset], str]]:
    """List where the photos of a run and of its parent runs were, each with its reader."""
    sources = []
    lineage = [run]
    for ancestor in lineage:  # the list grows as parents are met
        with suppress(InputError):  # it may be gone
            record = ancestor.record()
            read = read_unlabelled if record.kind == "encoder" else TASKS[record.task].read_labels
            places = record.data, *record.more_data, record.labels
            sources += [(read, data) for data in places if data]
            if record.settings.unlabelled:
                sources.append((read_unlabelled, str(record.settings.unlabelled)))
            parents = record.settings.start_run, record.settings.teacher
            lineage += [Run(path) for path in parents if path and Run(path) not in lineage]
    return list(dict.fromkeys(sources))


def seen_by_file(card: ModelCard, name: str, dataset: Dataset) -> set[str]:
    """Return the hashes of the photos that a file's card says it may have been trained on."""
    hashes = {photo.sha256 for photo in dataset.photos}
    filters = SeenFilters.read(card, name)
    if filters is None:
        return HashRange.read(card).suspects(hashes)
    if filters.is_test_set(hashes):
        return set()
    seen = filters.photos.matches(hashes)
    rate = filters.photos.false_positive_rate
    if rate > _NOTABLE_FALSE_POSITIVES:
        logger.warning(
            f"{name} is too small to tell all of its training photos from others, so about "
            f"{rate:.0%} of new photos are left out too, at random. Its run can tell them apart."
        )
    if filters.groups:
        photos = _with_groups_if_any(dataset, filters.grouped_by).photos
        groups = filters.groups.matches({photo.group for photo in photos if photo.group})
        seen |= {photo.sha256 for photo in photos if photo.group in groups}
    # The file knows only hashes, but a training photo at hand reveals its near-duplicates.
    if seen and seen != hashes and not filters.is_test_set(hashes - seen):
        seen = with_duplicates(seen, Scan.of(dataset).near_duplicates)
    return seen


def require_an_unseen_photo(model_file: ModelFile, photos: Sequence[Photo]) -> None:
    """Refuse to judge an old file on photos too few to show whether they are training photos."""
    card = model_file.model.card
    name = str(model_file.path)
    if model_file.run or not card or SeenFilters.read(card, name):
        return
    hash_range = HashRange.read(card)
    if hash_range.test_fraction and not hash_range.surely_unseen([p.sha256 for p in photos]):
        raise InputError(
            f"{name} is from an earlier edgecnn, and cannot rule out that it was trained on all of "
            "these photos. Give --data more photos, name its run instead, or export it again."
        )


def _with_groups_if_any(dataset: Dataset, grouped_by: str | None) -> Dataset:
    if dataset.columns:
        with suppress(InputError):  # other data need not have such groups
            return with_groups(dataset, grouped_by)[0]
    return dataset
