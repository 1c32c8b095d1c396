"""Keep validation and test photos, and their near-duplicates, out of a pool of unlabelled ones."""

from collections.abc import Sequence
from dataclasses import replace

from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.readers.unlabelled import NO_LABEL
from edgecnn.data.scan import Scan
from edgecnn.leakage.duplicates import with_duplicates


def without_held_out(
    unlabelled: Dataset, held_out: Sequence[Photo], *, near_duplicates: bool
) -> tuple[Dataset, int]:
    """Return one of each readable photo that is no copy of a held-out one, as a training photo.

    Also return how many different photos were left out as such copies.
    """
    # Without labels, a mirror image counts as a near-duplicate too.
    stripped = (
        replace(photo, label=NO_LABEL, split=None, group=None)
        for photo in (*unlabelled.photos, *held_out)
    )
    combined = replace(unlabelled, photos=tuple(dict.fromkeys(stripped)))
    scan = Scan.of(combined, near_duplicates=near_duplicates)
    excluded = with_duplicates({photo.sha256 for photo in held_out}, scan.near_duplicates)
    usable = {photo.sha256: photo for photo in scan.dataset.photos if photo.sha256 not in excluded}
    photos = tuple(replace(photo, split="train") for photo in usable.values())
    count = len(excluded & {photo.sha256 for photo in unlabelled.photos})
    return replace(scan.dataset, photos=photos), count
