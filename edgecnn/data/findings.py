"""An audit's findings, by kind, with the wording that the terminal and the page share."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal, TypeAlias

from edgecnn.data.photos import SPLITS, Photo, Split
from edgecnn.data.scan import Scan
from edgecnn.data.split.splitter import SplitResult

Kind: TypeAlias = Literal[
    "conflicting_labels", "cross_split_copies", "exact_copies", "near_copies", "not_photos"
]

# The title of each kind, and what `train` does about it.
KINDS: dict[Kind, tuple[str, str]] = {
    "conflicting_labels": (
        "Duplicates with conflicting labels",
        "Identical files are left out. Near-duplicates are kept, all in one split.",
    ),
    "cross_split_copies": (
        "Duplicates that cross your splits",
        "The test split is kept whole, and the duplicates that leak into it are left out.",
    ),
    "exact_copies": ("Exact copies", "One of each is kept, unless their labels conflict."),
    "near_copies": ("Near-duplicates", "Each set is kept together in one split."),
    "not_photos": (
        "Probably not photos of the class",
        "Masks and blanks are left out. Possible placeholders are kept.",
    ),
}


@dataclass(frozen=True)
class ClassCount:
    """How many photos show one class."""

    label: str
    photos: int  # readable
    sides: dict[Split, int]  # the count in each split


def findings(scan: Scan) -> dict[Kind, list[list[Photo]]]:
    """Sort the sets of duplicates, and the single outliers, by kind. A set can be of several."""
    by_path = attrgetter("path")
    duplicates = _largest_first(sorted(files, key=by_path) for files in scan.duplicates)
    exact = _largest_first(files for files in scan.files_by_hash.values() if len(files) > 1)

    def differing_in(key: Callable[[Photo], str]) -> list[list[Photo]]:
        return [files for files in duplicates if len({key(photo) for photo in files}) > 1]

    return {
        "conflicting_labels": differing_in(lambda photo: photo.label),
        "cross_split_copies": differing_in(lambda photo: photo.split or "train"),
        "exact_copies": exact,
        "near_copies": differing_in(lambda photo: photo.sha256),
        "not_photos": [[photo] for photo in sorted(scan.outliers, key=by_path)],
    }


def photos_by_split(scan: Scan, split_result: SplitResult | None) -> Mapping[Split, list[Photo]]:
    """Return the splits that `train` would use or, if it would refuse, those that the user made."""
    dataset = split_result.dataset if split_result else scan.dataset
    return {split: photos for split in SPLITS if (photos := dataset.in_split(split))}


def class_counts(scan: Scan, split_result: SplitResult | None) -> list[ClassCount]:
    """Count each class's photos, in all and in each split."""
    totals = _tally(scan.dataset.photos)
    splits = photos_by_split(scan, split_result)
    tallies = {split: _tally(photos) for split, photos in splits.items()}
    return [
        ClassCount(label, totals[label], {split: tally[label] for split, tally in tallies.items()})
        for label in scan.dataset.classes
    ]


def _largest_first(sets: Iterable[list[Photo]]) -> list[list[Photo]]:
    return sorted(sets, key=lambda files: (-len(files), files[0].path))


def _tally(photos: Iterable[Photo]) -> Counter[str]:
    return Counter(name for photo in photos for name in photo.class_names)
