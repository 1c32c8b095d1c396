"""A labelled photo, and a data set of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

Split: TypeAlias = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(frozen=True)
class Photo:
    sha256: str  # of the file's bytes: a photo's identity, wherever it moves
    path: Path
    label: str
    split: Split | None  # None until it has been given a side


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

    def side(self, split: Split) -> list[Photo]:
        return [photo for photo in self.photos if photo.split == split]

    @property
    def has_own_test_split(self) -> bool:
        return any(photo.split == "test" for photo in self.photos)
