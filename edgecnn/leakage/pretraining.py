"""Keep future test photos out of self-supervised pretraining."""

import logging
from collections.abc import Sequence

from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.split.groups import NO_GROUPS, with_groups
from edgecnn.data.split.stratify import SplitFractions
from edgecnn.leakage.unlabelled import without_held_out
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import counted
from edgecnn.settings import TrainSettings

logger = logging.getLogger(__name__)


def likely_test_photos(unlabelled: Dataset, settings: TrainSettings) -> list[Photo]:
    """Predict from their hashes which photos `train` would test on, once they have labels."""
    wants_groups = settings.group_by not in (None, NO_GROUPS)
    if wants_groups or with_groups(unlabelled, settings.group_by)[1]:
        raise InputError(
            "With groups, only the labels say which photos must stay unseen. Give the labelled "
            "photos as --labels; they may be these same ones."
        )
    fractions = SplitFractions(val=0, test=settings.test_fraction)
    return [
        photo
        for photo in unlabelled.photos
        if not photo.split and fractions.split_by_hash(photo.sha256) == "test"
    ]


def pretraining_pool(
    unlabelled: Dataset, test_photos: Sequence[Photo], settings: TrainSettings
) -> Dataset:
    """Return one of each readable photo, without the test photos and their near-duplicates."""
    pool, count = without_held_out(unlabelled, test_photos, near_duplicates=settings.near_copies)
    if count:
        logger.info(f"Setting aside {counted(count, 'photo')}, to be test photos later.")
    return pool
