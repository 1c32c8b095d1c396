"""Choose photos to score on that none of the models has seen."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgecnn.bench.subjects import Subject, common_task
from edgecnn.data.annotations.marks import warn_of
from edgecnn.data.copies import near_copy_sets
from edgecnn.data.groups import with_groups
from edgecnn.data.looks import Looks
from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.sides import Shares
from edgecnn.data.sources import locate
from edgecnn.data.unlabelled import NO_LABEL, read_unlabelled
from edgecnn.runs.folder import Run
from edgecnn.runs.photos import find_photos
from edgecnn.runs.records import Manifest
from edgecnn.runtime.errors import InputError
from edgecnn.tasks import TASKS
from edgecnn.text import counted, listed

logger = logging.getLogger(__name__)

_SKETCH_PHOTOS = 6  # of each split
_SKETCH_DIGITS = 10
_MOST_EXCEPTIONS = 100  # each costs 13 bytes of the model file


def split_sketch(manifest: Manifest, test_fraction: float) -> dict[str, Any]:
    """Lets a model file that was copied alone recognise its own training folder."""
    seen = [
        sha256[:_SKETCH_DIGITS]
        for entries in (manifest.side("train"), manifest.side("val"), manifest.inherited)
        for sha256 in sorted({entry.sha256 for entry in entries})[:_SKETCH_PHOTOS]
    ]
    # Copies, and earlier runs, can put a photo on another side than its hash alone would.
    shares, tested = Shares(0, test_fraction), {entry.sha256 for entry in manifest.side("test")}
    others = {entry.sha256 for entry in manifest.seen} | {e.sha256 for e in manifest.left_out}
    moved = sorted(h[:_SKETCH_DIGITS] for h in others - tested if shares.side_of(h) == "test")
    if manifest.own_test_split or manifest.grouped_by or len(moved) > _MOST_EXCEPTIONS:
        return {"trained_on": seen, "test_fraction": 0}
    return {"trained_on": seen, "test_fraction": test_fraction, "not_test": moved}


def held_out_photos(subjects: Sequence[Subject], data: str | Path | None) -> Dataset | None:
    """DATA's test split, or all of it if it has none; without DATA, the first run's test photos."""
    task = common_task(subjects)
    if data is None:
        run = next((subject.run for subject in subjects if subject.run), None)
        return unseen_by_all(subjects, photos_held_out_by(run)) if run else None
    dataset = task.read_labels(locate(data))
    warn_of(dataset.faults)
    if dataset.has_own_test_split:
        dataset = replace(dataset, photos=tuple(dataset.side("test")))
    if not dataset.photos:
        raise InputError(f"The class folders in {dataset.root} hold no photos.")
    return unseen_by_all(subjects, dataset)


def photos_held_out_by(run: Run) -> Dataset:
    [test] = find_photos(run, None, "test")
    return Dataset(locate(run.record().data), tuple(test.classes), tuple(test.photos))


def unseen_by_all(subjects: Sequence[Subject], dataset: Dataset) -> Dataset:
    if unchecked := [str(s.path) for s in subjects if not (s.knows_its_photos or s.reference)]:
        logger.warning(
            f"Overlap with the training photos is unchecked for {listed(unchecked)}: only a run "
            "that edgecnn trained knows them all. If it has seen these, its score is too high."
        )
    unseen = list(dataset.photos)
    for run in dict.fromkeys(subject.run for subject in subjects if subject.run):
        unseen = unseen_by_run(run, replace(dataset, photos=tuple(unseen)))
    for subject in subjects:
        if subject.model.card and not subject.run:
            unseen = _unseen_by_file(subject.model.card.provenance, unseen, dataset.photos)
    if not unseen:
        raise InputError(
            f"Every photo in {dataset.root} may have been used to train these models. "
            "Give --data photos that they have not seen, or name a file's run instead of it."
        )
    if left_out := len(dataset.photos) - len(unseen):
        logger.info(f"Leaving out {counted(left_out, 'photo')} from the training side.")
    return replace(dataset, photos=tuple(unseen))


def _outside_its_groups(run: Run, dataset: Dataset) -> list[Photo]:
    """A new frame from a site that it trained on is no more held out than an old one."""
    manifest = run.manifest()
    seen = {entry.group for entry in manifest.seen} - {None}
    if seen and dataset.columns:
        with suppress(InputError):  # other data need not have such groups
            dataset = with_groups(dataset, manifest.grouped_by)[0]
    return [photo for photo in dataset.photos if photo.group not in seen]


def unseen_by_run(run: Run, dataset: Dataset) -> list[Photo]:
    """Not trained or validated on, nor left out by it, nor a near copy of one that was used."""
    manifest, photos = run.manifest(), _outside_its_groups(run, dataset)
    seen = {entry.sha256: {entry.label} for entry in manifest.seen}
    tested = {entry.sha256 for entry in manifest.side("test")}
    barred = seen.keys() | {entry.sha256 for entry in manifest.left_out} - tested
    photos = [photo for photo in photos if photo.sha256 not in barred]
    strangers = [photo for photo in photos if photo.sha256 not in tested]
    if not (strangers and run.record().settings.near_copies):
        return photos

    looks = Looks()
    for read, data in _sources(run):
        if missing := seen.keys() - looks.of(seen).keys():
            with suppress(InputError):
                looks.add([photo for photo in read(locate(data)).photos if photo.sha256 in missing])
    known = looks.of(seen)
    if lost := len(seen) - len(known):
        logger.warning(
            f"{counted(lost, 'training photo')} of {run.path} cannot be found, so only exact "
            "copies of those are left out."
        )
    looks.add(strangers)
    labels = seen | {photo.sha256: {photo.label} for photo in strangers}
    if {NO_LABEL} in seen.values():  # so that a mirror image counts, whatever its class
        labels = {sha256: {NO_LABEL} for sha256 in labels}
    known |= looks.of(photo.sha256 for photo in strangers)
    sets = near_copy_sets(looks, known, labels)
    copies = {sha256 for hashes in sets if any(h in seen for h in hashes) for sha256 in hashes}
    return [photo for photo in photos if photo.sha256 not in copies]


def _sources(run: Run) -> list[tuple[Callable[[Path], Dataset], str]]:
    """Where the photos of a run and of its forebears were, and how to read each place."""
    sources, runs = [], [run]
    for own in runs:
        with suppress(InputError):  # it may be gone
            record = own.record()
            read = read_unlabelled if record.encoder else TASKS[record.task].read_labels
            sources += [(read, data) for data in (record.data, record.labels) if data]
            paths = record.settings.start_run, record.settings.teacher
            runs += [Run(path) for path in paths if path and Run(path) not in runs]
    return list(dict.fromkeys(sources))


def _unseen_by_file(
    provenance: dict[str, Any], photos: list[Photo], offered: Sequence[Photo]
) -> list[Photo]:
    sketch = tuple(provenance.get("trained_on", ()))
    if not any(photo.sha256.startswith(sketch) for photo in offered):
        return photos
    shares, moved = Shares(0, provenance["test_fraction"]), tuple(provenance.get("not_test", ()))
    return [
        photo
        for photo in photos
        if shares.side_of(photo.sha256) == "test" and not photo.sha256.startswith(moved)
    ]
