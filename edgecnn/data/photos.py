"""A labelled photo, and a data set of them."""

import logging
import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self, TypeAlias

from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.images import BoxXYXY, Size
from edgecnn.text import counted, printable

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

_MOST_WARNINGS = 20


@dataclass(frozen=True, slots=True)
class Box:
    label: str
    edges: BoxXYXY  # as fractions of the upright photo
    ignored: bool = False  # a crowd, or marked as difficult: neither taught nor scored


@dataclass(frozen=True, slots=True)
class Photo:
    sha256: str  # of the file's bytes: a photo's identity, wherever it moves
    path: Path
    label: str
    split: Split | None  # None until it has been given a side
    group: str | None = None
    boxes: tuple[Box, ...] | None = field(default=None, compare=False)
    size: Size | None = field(default=None, compare=False)  # known where there are boxes
    # Of its file when it was hashed. None if the file was so new that a change might not show.
    stamp: str | None = field(default=None, compare=False, repr=False)

    @property
    def class_names(self) -> set[str]:
        """Its classes."""
        if self.boxes is None:
            return {self.label}
        return {box.label for box in self.boxes if not box.ignored}


@dataclass(frozen=True, order=True)
class Fault:
    """In the annotation of a photo."""

    kind: FaultKind
    path: str
    detail: str


@dataclass(frozen=True)
class SkippedFile:
    path: str
    reason: str


@dataclass(frozen=True)
class Dataset:
    root: Path
    classes: tuple[str, ...]
    photos: tuple[Photo, ...]
    skipped: tuple[SkippedFile, ...] = ()
    # What else is known of each file, by name: a CSV's other columns, or its subfolder.
    columns: Mapping[str, Mapping[Path, str]] = field(default_factory=dict)
    task: str = CLASSIFICATION
    faults: tuple[Fault, ...] = ()

    def in_split(self, split: Split) -> list[Photo]:
        return [photo for photo in self.photos if photo.split == split]

    def classes_present(self, split: Split | None = None) -> set[str]:
        """The classes that have a photo, on one side or on any."""
        return {
            name
            for photo in (self.in_split(split) if split else self.photos)
            for name in photo.class_names
        }

    @property
    def has_own_test_split(self) -> bool:
        return any(photo.split == "test" for photo in self.photos)

    def name_of(self, path: Path) -> str:
        """As seen from the data's folder."""
        text, root = str(path), f"{self.root}{os.sep}"
        return printable(text.removeprefix(root).replace(os.sep, "/"))

    def skipping(self, failures: Sequence[tuple[Path, str]]) -> Self:
        """Without these files, which are named with the reason for each."""
        for path, reason in failures[:_MOST_WARNINGS]:
            logger.warning(f"Skipping {path}: {reason}.")
        if more := len(failures[_MOST_WARNINGS:]):
            logger.warning(f"Skipping {counted(more, 'more file')}. `edgecnn audit` lists them.")
        if not failures:
            return self
        paths = {path for path, _ in failures}
        skipped = (SkippedFile(self.name_of(path), printable(why)) for path, why in failures)
        photos = tuple(photo for photo in self.photos if photo.path not in paths)
        return replace(self, photos=photos, skipped=(*self.skipped, *skipped))

    def without_unreadable(self, reasons_by_hash: Mapping[str, str]) -> Self:
        failed = [photo for photo in self.photos if photo.sha256 in reasons_by_hash]
        return self.skipping(sorted((p.path, reasons_by_hash[p.sha256]) for p in failed))


def as_label(name: str) -> str:
    # macOS stores accents decomposed, and a label must compare equal everywhere.
    return unicodedata.normalize("NFC", printable(name))
