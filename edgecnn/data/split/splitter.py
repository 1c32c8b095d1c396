"""Divide photos into training, validation and test, so that nothing held out was trained on."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from edgecnn.data.classes import check_classes, unmeasured_classes
from edgecnn.data.photos import SPLITS, Dataset, Photo, Split
from edgecnn.data.scan import Scan
from edgecnn.data.split.assign import assign_splits, most_common_split, most_held_out
from edgecnn.data.split.stratify import SplitFractions

ExclusionReason: TypeAlias = Literal[
    "leak", "bridge", "conflict", "repeat", "mask", "blank", "taught"
]

REASONS: dict[ExclusionReason, str] = {
    "leak": "a copy, or its group, is in a held-out split",
    "bridge": "it would join photos that are on different sides",
    "conflict": "the same file is also in another class",
    "repeat": "an exact copy is kept",
    "mask": "it looks like a mask or a graphic, among photos",
    "blank": "it is blank",
    "taught": "a run that this one learns from has seen it, a copy or its group, so it is no test",
}


@dataclass(frozen=True)
class SplitResult:
    dataset: Dataset  # each photo has a side
    left_out: dict[Photo, ExclusionReason]
    notes: list[str]


def split_dataset(
    scan: Scan, shares: SplitFractions, earlier: Mapping[str, Split], seen: Set[str] = frozenset()
) -> SplitResult:
    """The user's own test split is kept whole. Photos in `earlier`, by hash, keep their side.

    `seen` holds the hashes that a teacher or a starting run has learned from.
    """
    dataset = scan.dataset
    check_classes(dataset)
    given = {photo.split for photo in dataset.photos}
    shares = SplitFractions(
        0 if "val" in given else shares.val, 0 if "test" in given else shares.test
    )
    together = [*scan.duplicates, *_groups(dataset.photos)]

    left_out: dict[Photo, ExclusionReason] = {}
    for photos in together:
        left_out |= _leaks({photo: photo.split or "train" for photo in photos})
    left_out |= _unusable(scan, left_out, earlier)

    free = [p for p in dataset.photos if p.split in (None, "train") and p not in left_out]
    old = {p: side for p in free if (side := earlier.get(p.sha256)) and shares.allow(side)}
    # Every site may have a black frame, which says nothing of the sites.
    links = [files for files in scan.duplicates if not any(p in scan.outliers for p in files)]
    links += _within_groups(f for f in scan.duplicates if any(p in scan.outliers for p in f))
    sides = assign_splits(free, links, old, shares, seen)
    if _has_empty_side(sides, shares):
        # Copies have merged nearly all the groups. Leaving those copies out costs less.
        sides = assign_splits(free, _within_groups(scan.duplicates), old, shares, seen)
    left_out |= _crossings(scan, sides, old)

    kept = [replace(p, split=sides.get(p, p.split)) for p in dataset.photos if p not in left_out]
    divided = replace(dataset, photos=tuple(kept))
    return SplitResult(divided, left_out, unmeasured_classes(divided))


def limit_training_photos(dataset: Dataset, per_class: int) -> Dataset:
    """A larger count keeps the photos of a smaller one, and held-out photos all stay."""
    taken: Counter[str] = Counter()
    spare = set()
    # The first digits helped to choose the side.
    for photo in sorted(dataset.in_split("train"), key=lambda photo: photo.sha256[8:]):
        taken[photo.label] += 1
        if taken[photo.label] > per_class:
            spare.add(photo)
    return replace(dataset, photos=tuple(p for p in dataset.photos if p not in spare))


def _groups(photos: Iterable[Photo]) -> list[list[Photo]]:
    groups = defaultdict(list)
    for photo in photos:
        if photo.group:
            groups[photo.group].append(photo)
    return list(groups.values())


def _within_groups(copies: Iterable[list[Photo]]) -> list[list[Photo]]:
    """The sets of copies that link no two groups."""
    return [files for files in copies if len({photo.group for photo in files} - {None}) < 2]


def _has_empty_side(sides: Mapping[Photo, Split], shares: SplitFractions) -> bool:
    return not {*sides.values()} >= {side for side in SPLITS if shares.allow(side)}


def _leaks(sides: Mapping[Photo, Split]) -> dict[Photo, ExclusionReason]:
    """Of photos that belong together, those on the most held-out side stay."""
    top = most_held_out(sides.values())
    return {photo: "leak" for photo, side in sides.items() if side != top}


def _unusable(
    scan: Scan, gone: Mapping[Photo, ExclusionReason], earlier: Mapping[str, Split]
) -> dict[Photo, ExclusionReason]:
    company = Counter((p.group, earlier.get(p.sha256)) for p in scan.dataset.photos)
    found: dict[Photo, ExclusionReason] = {}
    for files in scan.files_by_hash.values():
        if len({photo.label for photo in files}) > 1:
            found |= dict.fromkeys(files, "conflict")
        elif files[1:]:
            # The one to keep is in the group that it was in before, and not a later stray.
            files = sorted(files, key=lambda p: -company[p.group, earlier.get(p.sha256)])
            found |= dict.fromkeys([photo for photo in files if photo not in gone][1:], "repeat")
    for photo, kind in scan.outliers.items():
        if kind == "mask" or kind == "blank":
            found[photo] = kind
    return {p: why for p, why in found.items() if p.split != "test" and p not in gone}


def _crossings(
    scan: Scan, sides: Mapping[Photo, Split], old: Mapping[Photo, Split]
) -> dict[Photo, ExclusionReason]:
    """Copies that their groups, or an earlier split, have put on different sides."""
    found: dict[Photo, ExclusionReason] = {}
    in_doubt: dict[str, Photo] = {}
    for copies in scan.duplicates:
        placed = {photo: sides[photo] for photo in copies if photo in sides}
        old_sides = {old[photo] for photo in placed if photo in old}
        if not old_sides:
            found |= _leaks(placed)
            continue
        found |= {p: "bridge" for p in placed if p not in old and old_sides != {placed[p]}}
        if len(old_sides) > 1:
            in_doubt |= {photo.sha256: photo for photo in placed if photo in old}
    # Old photos that only a new one links stay. Those that are copies by themselves cannot.
    for hashes in scan.near_duplicates_among(in_doubt):
        found |= _leaks({photo: old[photo] for photo in map(in_doubt.__getitem__, hashes)})
    for members in _groups(old):  # an old photo may have been moved into another group
        side = most_common_split(old[photo] for photo in members)
        found |= {photo: "bridge" for photo in members if old[photo] != side}
    return found
