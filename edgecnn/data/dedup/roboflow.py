"""Roboflow exports each augmented version of a photo as SOURCE_jpg.rf.HASH.jpg."""

import re
from collections import defaultdict
from collections.abc import Sequence

from edgecnn.data.disjoint_sets import DisjointSets
from edgecnn.data.photos import Photo

# A photo that was exported, uploaded and exported again has the first mark with hyphens.
_NAME = re.compile(r"(.+?)[._-]rf[._-][0-9a-z]{8,}[._-]", re.IGNORECASE)
_MAX_VERSIONS = 50  # more files than this are different photos that were all called image.jpg


def source_name(photo: Photo) -> str | None:
    """Return the name of the photo that Roboflow made this file from, if it did."""
    match = _NAME.match(photo.path.name)
    return match[1] if match else None


def join_versions(photos: Sequence[Photo], sets: DisjointSets) -> None:
    """Join the versions of each source, however unlike they are. `sets` has what pixels show.

    Two uploads may both have a 1.jpg, and joining those across the user's splits would cost
    training photos. So names count across splits only if the pixels bear most such names out.
    """
    versions = defaultdict(list)
    for number, photo in enumerate(photos):
        if source := source_name(photo):
            versions[photo.label, source].append(number)

    crossing = []
    confirmed = 0
    for members in versions.values():
        by_split = defaultdict(list)
        for number in members:
            by_split[photos[number].split or "train"].append(number)
        if len(members) > _MAX_VERSIONS + len(by_split) - 1:
            continue
        for numbers in by_split.values():
            sets.join(*numbers)
        if len(by_split) > 1:
            crossing.append(members)
            confirmed += len({sets.root(number) for number in members}) < len(by_split)
    if 2 * confirmed >= len(crossing):
        for members in crossing:
            sets.join(*members)
