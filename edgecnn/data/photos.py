"""The data model: a labelled photo, its boxes, and a data set of photos."""

import logging
import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self, TypeAlias

from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.preprocessing import BoxXYXY, Size
from edgecnn.runtime.text import counted, printable

logger = logging.getLogger(__name__)

Split: TypeAlias = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")  # from the least held-out to the most
SPLIT_NAMES: dict[Split, str] = {"train": "training", "val": "validation", "test": "test"}


BOXED = "boxes"  # the label of every photo that has boxes in place of a class
FaultKind: TypeAlias = Literal[
    "out_of_range",
    "empty_boxes",
    "missing_labels",
    "missing_photos",
    "unknown_classes",
    "bad_labels",
]

_MAX_WARNINGS = 20


@dataclass(frozen=True, slots=True)
class Box:
    """One annotated object."""

    label: str
    edges: BoxXYXY  # as fractions of the upright photo
    ignored: bool = False  # a crowd, or marked as difficult: neither trained on nor scored


@dataclass(frozen=True, slots=True)
class Photo:
    """An image file with its label or its boxes."""

    sha256: str  # of the file's bytes: a photo's identity, wherever it moves
    path: Path
    label: str
    split: Split | None  # None until it has been assigned to a split
    group: str | None = None
    boxes: tuple[Box, ...] | None = field(default=None, compare=False)
    size: Size | None = field(default=None, compare=False)  # known where there are boxes
    # Of its file when it was hashed. None if the file was so new that a change might not show.
    stamp: str | None = field(default=None, compare=False, repr=False)

    @property
    def class_names(self) -> set[str]:
        """The classes in the photo: its label, or those of its boxes that are not ignored."""
        if self.boxes is None:
            return {self.label}
        return {box.label for box in self.boxes if not box.ignored}


@dataclass(frozen=True, order=True)
class Fault:
    """A problem in a photo's annotation."""

    kind: FaultKind
    path: str
    detail: str


@dataclass(frozen=True)
class SkippedFile:
    """A file that could not be used, and why."""

    path: str
    reason: str


@dataclass(frozen=True)
class Dataset:
    """The photos below one folder, with their classes and what went wrong in reading them."""

    root: Path
    classes: tuple[str, ...]
    photos: tuple[Photo, ...]
    skipped: tuple[SkippedFile, ...] = ()
    # What else is known of each file, by name: a CSV's other columns, or its subfolder.
    columns: Mapping[str, Mapping[Path, str]] = field(default_factory=dict)
    task: str = CLASSIFICATION
    faults: tuple[Fault, ...] = ()
    format: str = ""  # of its labels

    def in_split(self, split: Split) -> list[Photo]:
        """Return the photos of one split."""
        return [photo for photo in self.photos if photo.split == split]

    def classes_present(self, split: Split | None = None) -> set[str]:
        """Return the classes that have a photo in `split`, or by default in any split."""
        return {
            name
            for photo in (self.in_split(split) if split else self.photos)
            for name in photo.class_names
        }

    @property
    def has_own_test_split(self) -> bool:
        """Whether some photos are test photos. Before splitting, the user has chosen those."""
        return any(photo.split == "test" for photo in self.photos)

    def name_of(self, path: Path) -> str:
        """Return a file's path relative to the data set's folder, with forward slashes."""
        text, root = str(path), f"{self.root}{os.sep}"
        return printable(text.removeprefix(root).replace(os.sep, "/"))

    def without_files(self, failures: Sequence[tuple[Path, str]]) -> Self:
        """Drop the files in these (path, reason) pairs, with a warning, and record them."""
        for path, reason in failures[:_MAX_WARNINGS]:
            logger.warning(f"Skipping {path}: {reason}.")
        more = len(failures) - _MAX_WARNINGS
        if more > 0:
            logger.warning(f"Skipping {counted(more, 'more file')}. `edgecnn audit` lists them.")
        if not failures:
            return self
        paths = {path for path, _ in failures}
        skipped = (SkippedFile(self.name_of(path), printable(reason)) for path, reason in failures)
        photos = tuple(photo for photo in self.photos if photo.path not in paths)
        return replace(self, photos=photos, skipped=(*self.skipped, *skipped))

    def without_unreadable(self, reasons_by_hash: Mapping[str, str]) -> Self:
        """Drop the photos that did not decode, as `without_files` does."""
        failed = [photo for photo in self.photos if photo.sha256 in reasons_by_hash]
        return self.without_files(sorted((p.path, reasons_by_hash[p.sha256]) for p in failed))


def as_label(name: str) -> str:
    """Normalise a folder name or a table cell for use as a label."""
    # macOS stores accents decomposed, and a label must compare equal everywhere.
    return unicodedata.normalize("NFC", printable(name))
