"""Choose photos to score on that none of the models has seen."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgecnn.data.dedup.fingerprints import Fingerprints
from edgecnn.data.dedup.search import near_duplicate_sets
from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.readers.annotations.marks import warn_of_faults
from edgecnn.data.readers.sources import locate
from edgecnn.data.readers.unlabelled import NO_LABEL, read_unlabelled
from edgecnn.data.scan import Scan
from edgecnn.data.split.groups import with_groups
from edgecnn.leakage.hash_range import HashRange
from edgecnn.leakage.seen_photos import SeenFilters
from edgecnn.runs.folder import Run
from edgecnn.runs.model_files import ModelFile, common_task
from edgecnn.runs.photos import find_photos
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.errors import InputError
from edgecnn.tasks import TASKS
from edgecnn.text import counted, listed

logger = logging.getLogger(__name__)

_NOTABLE_FALSE_POSITIVES = 0.01


def held_out_photos(subjects: Sequence[ModelFile], data: str | Path | None) -> Dataset | None:
    """DATA's test split, or all of it if it has none; without DATA, the first run's test photos."""
    task = common_task(subjects)
    if data is None:
        run = next((subject.run for subject in subjects if subject.run), None)
        return unseen_by_all(subjects, photos_held_out_by(run)) if run else None
    dataset = task.read_labels(locate(data))
    warn_of_faults(dataset.faults)
    if dataset.has_own_test_split:
        dataset = replace(dataset, photos=tuple(dataset.in_split("test")))
    if not dataset.photos:
        raise InputError(f"The class folders in {dataset.root} hold no photos.")
    return unseen_by_all(subjects, dataset)


def photos_held_out_by(run: Run) -> Dataset:
    [test] = find_photos(run, None, "test")
    return Dataset(locate(run.record().data), tuple(test.classes), tuple(test.photos))


def unseen_by_all(subjects: Sequence[ModelFile], dataset: Dataset) -> Dataset:
    _warn_of_unchecked([s for s in subjects if not (s.knows_its_photos or s.reference)])
    unseen = list(dataset.photos)
    for run in dict.fromkeys(subject.run for subject in subjects if subject.run):
        unseen = unseen_by_run(run, replace(dataset, photos=tuple(unseen)))
    for subject in subjects:
        if subject.model.card and not subject.run:
            seen = seen_by_file(subject.model.card, str(subject.path), dataset)
            unseen = [photo for photo in unseen if photo.sha256 not in seen]
    if not unseen:
        raise InputError(
            f"Every photo in {dataset.root} may have been used to train these models. "
            "Give --data photos that they have not seen, or name a file's run instead of it."
        )
    if left_out := len(dataset.photos) - len(unseen):
        logger.info(f"Leaving out {counted(left_out, 'photo')} from the training side.")
    return replace(dataset, photos=tuple(unseen))


def _warn_of_unchecked(subjects: Sequence[ModelFile]) -> None:
    unchecked = []
    for subject in subjects:
        card, name = subject.model.card, str(subject.path)
        filters = SeenFilters.read(card, name) if card and not subject.run else None
        if filters and filters.complete:
            logger.warning(
                f"{name} is outside its run, so it recognises its training photos but can miss "
                "edited copies of them. If such copies are among these, its score is too high."
            )
        else:
            unchecked.append(name)
    if unchecked:
        logger.warning(
            f"Overlap with the training photos is unchecked for {listed(unchecked)}: only a run "
            "that edgecnn trained knows them all. If it has seen these, its score is too high."
        )


def _outside_its_groups(run: Run, dataset: Dataset) -> list[Photo]:
    """A new frame from a site that it trained on is no more held out than an old one."""
    manifest = run.manifest()
    seen = {entry.group for entry in manifest.seen} - {None}
    if seen:
        dataset = _grouped(dataset, manifest.grouped_by)
    return [photo for photo in dataset.photos if photo.group not in seen]


def unseen_by_run(run: Run, dataset: Dataset) -> list[Photo]:
    """Not trained or validated on, nor left out by it, nor a near copy of one that was used."""
    manifest, photos = run.manifest(), _outside_its_groups(run, dataset)
    seen = {entry.sha256 for entry in manifest.seen}
    tested = {entry.sha256 for entry in manifest.in_split("test")}
    barred = seen | {entry.sha256 for entry in manifest.left_out} - tested
    photos = [photo for photo in photos if photo.sha256 not in barred]
    strangers = [photo for photo in photos if photo.sha256 not in tested]
    if not (strangers and run.record().settings.near_copies):
        return photos

    trained = _fingerprinted_photos(run, store := Fingerprints())
    if lost := len(seen) - len(trained):
        logger.warning(
            f"{counted(lost, 'training photo')} of {run.path} cannot be found, so only exact "
            "copies of those are left out."
        )
    unreadable = store.add(strangers)
    both = [*trained, *(replace(p, split="test") for p in strangers if p.sha256 not in unreadable)]
    if any(photo.label == NO_LABEL for photo in trained):
        both = [replace(photo, label=NO_LABEL) for photo in both]  # so a mirror image counts
    sets = near_duplicate_sets(both, store, store.of(photo.sha256 for photo in both))
    copies = {sha256 for hashes in sets if not seen.isdisjoint(hashes) for sha256 in hashes}
    return [photo for photo in photos if photo.sha256 not in copies]


def _fingerprinted_photos(run: Run, store: Fingerprints) -> list[Photo]:
    """Those that the run has seen, and that are still in the cache or on the disk."""
    entries = {entry.sha256: entry for entry in run.manifest().seen}
    files: dict[str, Photo] = {}
    for read, data in _sources(run):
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


def _sources(run: Run) -> list[tuple[Callable[[Path], Dataset], str]]:
    """Where the photos of a run and of its forebears were, and how to read each place."""
    sources, runs = [], [run]
    for own in runs:
        with suppress(InputError):  # it may be gone
            record = own.record()
            read = read_unlabelled if record.kind == "encoder" else TASKS[record.task].read_labels
            sources += [(read, data) for data in (record.data, record.labels) if data]
            paths = record.settings.start_run, record.settings.teacher
            runs += [Run(path) for path in paths if path and Run(path) not in runs]
    return list(dict.fromkeys(sources))


def seen_by_file(card: ModelCard, name: str, dataset: Dataset) -> set[str]:
    """Return the hashes of the photos that a file, by its own record, may have been trained on."""
    hashes = {photo.sha256 for photo in dataset.photos}
    filters = SeenFilters.read(card, name)
    if filters is None:
        return HashRange.read(card).suspects(hashes)
    if filters.is_test_set(hashes):
        return set()
    seen = filters.photos.matches(hashes)
    if (rate := filters.photos.false_positive_rate) > _NOTABLE_FALSE_POSITIVES:
        logger.warning(
            f"{name} is too small to tell all of its training photos from others, so about "
            f"{rate:.0%} of new photos are left out too, at random. Its run can tell them apart."
        )
    if filters.groups:
        photos = _grouped(dataset, filters.grouped_by).photos
        groups = filters.groups.matches({photo.group for photo in photos if photo.group})
        seen |= {photo.sha256 for photo in photos if photo.group in groups}
    # The file knows only hashes, but a training photo that is at hand gives its copies away.
    if seen and seen != hashes and not filters.is_test_set(hashes - seen):
        seen = seen.union(*(c for c in Scan.of(dataset).near_duplicates if not seen.isdisjoint(c)))
    return seen


def require_an_unseen_photo(subject: ModelFile, photos: Sequence[Photo]) -> None:
    """Refuse to judge an old file on photos too few to show whether they are training photos."""
    card, name = subject.model.card, str(subject.path)
    if subject.run or not card or SeenFilters.read(card, name):
        return
    hash_range = HashRange.read(card)
    if hash_range.test_fraction and not hash_range.surely_unseen([p.sha256 for p in photos]):
        raise InputError(
            f"{name} is from an earlier edgecnn, and cannot rule out that it was trained on all of "
            "these photos. Give --data more photos, name its run instead, or export it again."
        )


def _grouped(dataset: Dataset, grouped_by: str | None) -> Dataset:
    if dataset.columns:
        with suppress(InputError):  # other data need not have such groups
            return with_groups(dataset, grouped_by)[0]
    return dataset
