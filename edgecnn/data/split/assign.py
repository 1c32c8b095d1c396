"""Assign each photo to a split, so that groups and near-duplicates stay together."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set

from edgecnn.data.disjoint_sets import DisjointSets
from edgecnn.data.photos import SPLITS, Photo, Split
from edgecnn.data.split.stratify import Cluster, SplitFractions, stratify


def most_held_out(splits: Iterable[Split]) -> Split:
    """Return the most held-out of the splits: test before validation before training."""
    return max(splits, key=SPLITS.index, default="train")


def most_common_split(splits: Iterable[Split]) -> Split:
    """Return the split that occurs most often. A tie goes to the more held-out one."""
    counts = Counter(splits)
    return max(counts, key=lambda split: (counts[split], SPLITS.index(split)))


def assign_splits(
    photos: Sequence[Photo],
    duplicate_sets: Iterable[Sequence[Photo]],
    previous: Mapping[Photo, Split],
    fractions: SplitFractions,
    seen: Set[str],
) -> dict[Photo, Split]:
    """Return each photo's split.

    A photo in `previous` keeps its split, and new photos that are linked to it follow it. The rest
    are stratified. `seen` holds the hashes of photos that cannot be test photos.
    """
    assigned = dict(previous)
    clusters = []
    for members in _connected_components(photos, duplicate_sets):
        if any(photo in previous for photo in members):
            assigned |= _follow_previous(members, previous)
        else:
            is_unseen = not any(photo.sha256 in seen for photo in members)
            clusters.append(Cluster(members, _queue_key(members), may_be_tested=is_unseen))
    return assigned | stratify(clusters, assigned, fractions)


def _connected_components(
    photos: Sequence[Photo], duplicate_sets: Iterable[Sequence[Photo]]
) -> list[list[Photo]]:
    """Cluster photos by their groups and duplicates. A duplicate in two groups merges them."""
    indices = {photo: index for index, photo in enumerate(photos)}
    groups: dict[str | None, list[int]] = defaultdict(list)
    for photo, index in indices.items():
        if photo.group:
            groups[photo.group].append(index)
    sets = DisjointSets(len(photos))
    for members in groups.values():
        sets.join(*members)
    for files in duplicate_sets:
        # An exact copy that is left out still shows that its group is related.
        members = [indices[photo] for photo in files if photo in indices]
        members += [groups[photo.group][0] for photo in files if photo.group in groups]
        if members:
            sets.join(*members)
    return [[photos[index] for index in members] for members in sets.sets()]


def _follow_previous(
    members: Sequence[Photo], previous: Mapping[Photo, Split]
) -> dict[Photo, Split]:
    """Put a cluster's new photos with its old ones, and with those of their group if any."""
    splits_by_group = defaultdict(list)
    for photo in members:
        if photo in previous:
            splits_by_group[photo.group].append(previous[photo])
    by_group = {group: most_common_split(splits) for group, splits in splits_by_group.items()}
    default = most_common_split(split for splits in splits_by_group.values() for split in splits)
    return {photo: by_group.get(photo.group, default) for photo in members if photo not in previous}


def _queue_key(members: Sequence[Photo]) -> str:
    """Return a cluster's digest. A group goes by its name, to keep its place as it grows."""
    groups = {photo.group for photo in members if photo.group}
    digests = [hashlib.sha256(group.encode()).hexdigest() for group in groups]
    # The first digits order the queue. Choosing by them would put every large cluster first.
    return min(digests or [photo.sha256 for photo in members], key=lambda digest: digest[8:])
