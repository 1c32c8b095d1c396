"""Keep out of an import's test split the photos that the imported file was trained on."""

import logging
from dataclasses import replace
from pathlib import Path

from edgecnn.data.photos import Dataset
from edgecnn.data.split.exclusions import LeftOut
from edgecnn.leakage.held_out import seen_by_file
from edgecnn.runs.records import Manifest
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import counted

logger = logging.getLogger(__name__)


def exclude_photos_seen_by_file(
    dataset: Dataset, manifest: Manifest, card: ModelCard, model_file: Path
) -> tuple[Dataset, Manifest]:
    """Leave out the test photos that a file's card says it may have seen.

    A file that edgecnn wrote was trained on another split, perhaps of these very photos.
    """
    test_photos = dataset.in_split("test")
    test_hashes = {photo.sha256 for photo in test_photos}
    checked = replace(dataset, photos=tuple(test_photos)) if manifest.own_test_split else dataset
    seen = seen_by_file(card, str(model_file), checked) & test_hashes
    if not seen:
        return dataset, manifest
    if seen == test_hashes:
        raise InputError(
            f"{model_file} may have been trained on every test photo of {dataset.root}. Export its "
            "run instead, or give the data a `test` folder that it has not seen."
        )
    logger.warning(
        f"Leaving out {counted(len(seen), 'test photo')} that {model_file} may have trained on."
    )
    photos = tuple(photo for photo in dataset.photos if photo.sha256 not in seen)
    entries = tuple(entry for entry in manifest.photos if entry.sha256 not in seen)
    left_out = [
        LeftOut.of(entry.sha256, entry.path, "taught")
        for entry in manifest.photos
        if entry.sha256 in seen
    ]
    manifest = replace(manifest, photos=entries, left_out=(*manifest.left_out, *left_out))
    return replace(dataset, photos=photos), manifest
