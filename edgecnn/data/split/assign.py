"""Choose a side for each photo, so that groups and near-duplicates stay together."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set

from edgecnn.data.disjoint_sets import DisjointSets
from edgecnn.data.photos import SPLITS, Photo, Split
from edgecnn.data.split.stratify import Cluster, SplitFractions, stratify


def most_held_out(sides: Iterable[Split]) -> Split:
    return max(sides, key=SPLITS.index, default="train")


def most_common_split(sides: Iterable[Split]) -> Split:
    counts = Counter(sides)
    return max(counts, key=lambda side: (counts[side], SPLITS.index(side)))


def assign_splits(
    photos: Sequence[Photo],
    copies: Iterable[Sequence[Photo]],
    old: Mapping[Photo, Split],
    shares: SplitFractions,
    seen: Set[str],
) -> dict[Photo, Split]:
    """An old photo keeps its side, and new ones that are linked to it follow it.

    The rest are stratified. `seen` holds the hashes of photos that cannot be test photos.
    """
    placed = dict(old)
    clusters = []
    for members in _linked(photos, copies):
        if any(photo in old for photo in members):
            placed |= _following_old_photos(members, old)
        else:
            is_unseen = not any(photo.sha256 in seen for photo in members)
            clusters.append(Cluster(members, _digest(members), may_be_tested=is_unseen))
    return placed | stratify(clusters, placed, shares)


def _linked(photos: Sequence[Photo], copies: Iterable[Sequence[Photo]]) -> list[list[Photo]]:
    """The connected components of groups and copies. A copy in two groups merges them."""
    numbers = {photo: number for number, photo in enumerate(photos)}
    groups: dict[str | None, list[int]] = defaultdict(list)
    for photo, number in numbers.items():
        if photo.group:
            groups[photo.group].append(number)
    sets = DisjointSets(len(photos))
    for members in groups.values():
        sets.join(*members)
    for files in copies:
        # An exact copy that is left out still shows that its group is related.
        members = [numbers[photo] for photo in files if photo in numbers]
        members += [groups[photo.group][0] for photo in files if photo.group in groups]
        if members:
            sets.join(*members)
    return [[photos[number] for number in members] for members in sets.sets()]


def _following_old_photos(
    members: Sequence[Photo], old: Mapping[Photo, Split]
) -> dict[Photo, Split]:
    """The old photos may be on several sides. A new one then follows those of its own group."""
    old_sides = defaultdict(list)
    for photo in members:
        if photo in old:
            old_sides[photo.group].append(old[photo])
    by_group = {group: most_common_split(sides) for group, sides in old_sides.items()}
    otherwise = most_common_split(side for sides in old_sides.values() for side in sides)
    return {photo: by_group.get(photo.group, otherwise) for photo in members if photo not in old}


def _digest(members: Sequence[Photo]) -> str:
    """A group goes by its name, so that it keeps its place in the queue as it grows."""
    groups = {photo.group for photo in members if photo.group}
    digests = [hashlib.sha256(group.encode()).hexdigest() for group in groups]
    # The first digits order the queue. Choosing by them would put every large cluster first.
    return min(digests or [photo.sha256 for photo in members], key=lambda digest: digest[8:])
