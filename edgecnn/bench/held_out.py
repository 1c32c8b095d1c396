"""Choose photos to score on that none of the models has seen."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgecnn.bench.subjects import Subject
from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.sources import locate
from edgecnn.data.split import side_of
from edgecnn.runs.photos import find_photos
from edgecnn.runs.records import Manifest
from edgecnn.runtime.errors import InputError
from edgecnn.tasks import Task
from edgecnn.text import counted

logger = logging.getLogger(__name__)

_SKETCH_PHOTOS = 6  # of each split
_SKETCH_DIGITS = 10


def split_sketch(manifest: Manifest, test_fraction: float) -> dict[str, Any]:
    """Lets a model file that was copied alone recognise its own training folder."""
    seen = [
        sha256[:_SKETCH_DIGITS]
        for split in ("train", "val")
        for sha256 in sorted({entry.sha256 for entry in manifest.side(split)})[:_SKETCH_PHOTOS]
    ]
    return {
        "trained_on": seen,
        "test_fraction": 0 if manifest.own_test_split else test_fraction,
    }


def held_out_photos(
    subjects: Sequence[Subject], task: Task, data: str | Path | None
) -> Dataset | None:
    """DATA's test split, or all of it if it has none; without DATA, the first run's test photos."""
    if data is not None:
        dataset = task.read_labels(locate(data))
        photos = dataset.side("test") if dataset.has_own_test_split else list(dataset.photos)
        if not photos:
            raise InputError(f"The class folders in {dataset.root} hold no photos.")
    elif run := next((subject.run for subject in subjects if subject.run), None):
        [test] = find_photos(run, None, "test")
        photos = list(test.photos)
        dataset = Dataset(locate(run.record().data), tuple(test.classes), ())
    else:
        return None

    unseen = photos
    for subject in subjects:
        unseen = _unseen_by(subject, unseen, photos)
    if not unseen:
        raise InputError(
            f"Every photo in {dataset.root} may have been used to train these models. "
            "Give --data photos that they have not seen."
        )
    if left_out := len(photos) - len(unseen):
        logger.info(f"Leaving out {counted(left_out, 'photo')} from the training side.")
    return replace(dataset, photos=tuple(unseen))


def _unseen_by(subject: Subject, photos: list[Photo], offered: list[Photo]) -> list[Photo]:
    if subject.run:
        seen = {entry.sha256 for entry in subject.run.manifest().photos if entry.split != "test"}
        return [photo for photo in photos if photo.sha256 not in seen]
    provenance = subject.model.card.provenance if subject.model.card else {}
    sketch = tuple(provenance.get("trained_on", ()))
    if any(photo.sha256.startswith(sketch) for photo in offered):
        return [p for p in photos if side_of(p.sha256, 0, provenance["test_fraction"]) == "test"]
    return photos
