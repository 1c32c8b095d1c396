"""Split photos into training, validation and test, with no leakage between the splits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace
from typing import TypeAlias

from edgecnn.data.classes import check_classes, unmeasured_classes
from edgecnn.data.photos import SPLITS, Dataset, Photo, Split
from edgecnn.data.scan import Scan
from edgecnn.data.split.assign import assign_splits, most_common_split, most_held_out
from edgecnn.data.split.exclusions import ExclusionReason
from edgecnn.data.split.stratify import SplitFractions

Exclusions: TypeAlias = dict[Photo, ExclusionReason]


@dataclass(frozen=True)
class SplitResult:
    """A data set in which every photo has its split, and the photos that were left out of it."""

    dataset: Dataset
    left_out: Exclusions
    notes: list[str]  # about classes that a split lacks


def split_dataset(
    scan: Scan,
    fractions: SplitFractions,
    earlier: Mapping[str, Split],
    seen: Set[str] = frozenset(),
) -> SplitResult:
    """Make a stratified split that keeps each group and each set of duplicates together.

    A test split that the user made is kept whole. Photos in `earlier`, by hash, keep the split
    that they had. `seen` holds the hashes that a parent run has learned from.
    """
    dataset = scan.dataset
    check_classes(dataset)
    user_splits = {photo.split for photo in dataset.photos}
    fractions = SplitFractions(
        val=0 if "val" in user_splits else fractions.val,
        test=0 if "test" in user_splits else fractions.test,
    )

    left_out: Exclusions = {}
    for related in (*scan.duplicates, *_groups(dataset.photos)):
        left_out |= _leaks({photo: photo.split or "train" for photo in related})
    left_out |= _unusable_photos(scan, left_out, earlier)

    to_split = [p for p in dataset.photos if p.split in (None, "train") and p not in left_out]
    previous = {
        photo: earlier[photo.sha256]
        for photo in to_split
        if photo.sha256 in earlier and fractions.includes(earlier[photo.sha256])
    }
    splits = assign_splits(to_split, _linking_duplicates(scan), previous, fractions, seen)
    if _has_empty_split(splits, fractions):
        # Duplicates have merged nearly all the groups. Leaving those duplicates out costs less.
        splits = assign_splits(to_split, _within_groups(scan.duplicates), previous, fractions, seen)
    left_out |= _cross_split_photos(scan, splits, previous)

    kept = [replace(p, split=splits.get(p, p.split)) for p in dataset.photos if p not in left_out]
    dataset = replace(dataset, photos=tuple(kept))
    return SplitResult(dataset, left_out, unmeasured_classes(dataset))


def limit_training_photos(dataset: Dataset, per_class: int) -> Dataset:
    """Keep at most `per_class` training photos of each class, and every held-out photo.

    The subsets are nested: a larger limit keeps all the photos of a smaller one.
    """
    counts: Counter[str] = Counter()
    surplus = set()
    # The first digits of the hash helped to choose the split, so they are not random here.
    for photo in sorted(dataset.in_split("train"), key=lambda photo: photo.sha256[8:]):
        counts[photo.label] += 1
        if counts[photo.label] > per_class:
            surplus.add(photo)
    return replace(dataset, photos=tuple(p for p in dataset.photos if p not in surplus))


def _groups(photos: Iterable[Photo]) -> list[list[Photo]]:
    groups = defaultdict(list)
    for photo in photos:
        if photo.group:
            groups[photo.group].append(photo)
    return list(groups.values())


def _linking_duplicates(scan: Scan) -> list[list[Photo]]:
    """Return the sets of duplicates that must stay in one split.

    Outliers link no groups: every site may have a black frame, which says nothing of the sites.
    """
    of_photos = []
    of_outliers = []
    for duplicates in scan.duplicates:
        if any(photo in scan.outliers for photo in duplicates):
            of_outliers.append(duplicates)
        else:
            of_photos.append(duplicates)
    return of_photos + _within_groups(of_outliers)


def _within_groups(duplicate_sets: Iterable[list[Photo]]) -> list[list[Photo]]:
    """Return the sets of duplicates that link no two groups."""
    return [files for files in duplicate_sets if len({p.group for p in files} - {None}) < 2]


def _has_empty_split(splits: Mapping[Photo, Split], fractions: SplitFractions) -> bool:
    filled = set(splits.values())
    return any(fractions.includes(split) and split not in filled for split in SPLITS)


def _leaks(related: Mapping[Photo, Split]) -> Exclusions:
    """Of photos that belong together, exclude all but those in the most held-out split."""
    kept_split = most_held_out(related.values())
    return {photo: "leak" for photo, split in related.items() if split != kept_split}


def _unusable_photos(scan: Scan, left_out: Exclusions, earlier: Mapping[str, Split]) -> Exclusions:
    """Exclude exact copies, files with two labels, masks and blanks, but never a test photo."""
    group_sizes = Counter((p.group, earlier.get(p.sha256)) for p in scan.dataset.photos)
    unusable: Exclusions = {}
    for files in scan.files_by_hash.values():
        if len({photo.label for photo in files}) > 1:
            unusable |= dict.fromkeys(files, "conflict")
        elif len(files) > 1:
            # Keep the copy in the group that it was in before, and not a later stray.
            ranked = sorted(files, key=lambda p: -group_sizes[p.group, earlier.get(p.sha256)])
            remaining = [photo for photo in ranked if photo not in left_out]
            unusable |= dict.fromkeys(remaining[1:], "repeat")
    for photo, appearance in scan.outliers.items():
        if appearance == "mask" or appearance == "blank":
            unusable[photo] = appearance
    return {
        photo: reason
        for photo, reason in unusable.items()
        if photo.split != "test" and photo not in left_out
    }


def _cross_split_photos(
    scan: Scan, splits: Mapping[Photo, Split], previous: Mapping[Photo, Split]
) -> Exclusions:
    """Exclude duplicates that their groups, or an earlier run, have put in different splits."""
    excluded: Exclusions = {}
    to_recheck: dict[str, Photo] = {}
    for duplicates in scan.duplicates:
        assigned = {photo: splits[photo] for photo in duplicates if photo in splits}
        previous_splits = {previous[photo] for photo in assigned if photo in previous}
        if not previous_splits:
            excluded |= _leaks(assigned)
            continue
        for photo, split in assigned.items():
            if photo not in previous and previous_splits != {split}:
                excluded[photo] = "bridge"
        if len(previous_splits) > 1:
            to_recheck |= {photo.sha256: photo for photo in assigned if photo in previous}

    # Old photos that only a new one links can stay. Those that match each other cannot.
    for hashes in scan.near_duplicates_among(to_recheck):
        photos = [to_recheck[sha256] for sha256 in hashes]
        excluded |= _leaks({photo: previous[photo] for photo in photos})

    # An old photo may have been moved into another group.
    for members in _groups(previous):
        split = most_common_split(previous[photo] for photo in members)
        excluded |= {photo: "bridge" for photo in members if previous[photo] != split}
    return excluded
