"""An audit's findings, by kind, and how the terminal and the page word them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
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
        "Copies with conflicting labels",
        "Identical files are left out. Near copies are kept, on one side.",
    ),
    "cross_split_copies": (
        "Copies that cross your splits",
        "The test split is kept whole, and the copies that leak into it are left out.",
    ),
    "exact_copies": ("Exact copies", "One of each is kept, unless their labels conflict."),
    "near_copies": ("Near copies", "Each set stays on one side of the split."),
    "not_photos": (
        "Probably not photos of the class",
        "Masks and blanks are left out. Possible placeholders are kept.",
    ),
}


@dataclass(frozen=True)
class ClassCount:
    label: str
    photos: int  # readable
    sides: dict[Split, int]


def findings(scan: Scan) -> dict[Kind, list[list[Photo]]]:
    """Each is a set of copies, or one odd file. A set can be of several kinds."""
    sets = [sorted(files, key=lambda photo: photo.path) for files in scan.duplicates]
    sets.sort(key=lambda files: (-len(files), files[0].path))
    exact = [files for files in scan.files_by_hash.values() if files[1:]]
    return {
        "conflicting_labels": [files for files in sets if len({p.label for p in files}) > 1],
        "cross_split_copies": [f for f in sets if len({p.split or "train" for p in f}) > 1],
        "exact_copies": sorted(exact, key=lambda files: (-len(files), files[0].path)),
        "near_copies": [files for files in sets if len({p.sha256 for p in files}) > 1],
        "not_photos": [[photo] for photo in sorted(scan.outliers, key=lambda p: p.path)],
    }


def photos_by_split(scan: Scan, split_result: SplitResult | None) -> Mapping[Split, list[Photo]]:
    """As `train` would have them, or, if it would refuse, as the user gave them."""
    dataset = split_result.dataset if split_result else scan.dataset
    return {split: photos for split in SPLITS if (photos := dataset.in_split(split))}


def class_counts(scan: Scan, split_result: SplitResult | None) -> list[ClassCount]:
    totals = _tally(scan.dataset.photos)
    sides = {s: _tally(own) for s, own in photos_by_split(scan, split_result).items()}
    return [
        ClassCount(label, totals[label], {split: own[label] for split, own in sides.items()})
        for label in scan.dataset.classes
    ]


def _tally(photos: Iterable[Photo]) -> Counter[str]:
    return Counter(name for photo in photos for name in photo.class_names)
