"""Tell photos from annotations, match them to each other, and find which split each is in."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from operator import eq
from pathlib import Path, PureWindowsPath

from edgecnn.data.hashing import ListedFile
from edgecnn.data.photos import BOXED, Split, as_label
from edgecnn.data.readers.annotations.faults import UnusableLabelsError
from edgecnn.data.readers.listing import subfolders, walk_files
from edgecnn.data.readers.user_splits.names import (
    is_filler,
    parse_name,
    split_named,
    splits_among,
    words_of,
)
from edgecnn.data.readers.user_splits.paths import split_folders
from edgecnn.runtime.decoding import PHOTO_SUFFIXES
from edgecnn.runtime.errors import reading

_ANNOTATION_FOLDER = re.compile(r"annot|^(anns?|labels?|xmls?|voc|coco)$", re.IGNORECASE)
_VOC_PHOTOS = "JPEGImages"


def is_photo(path: Path) -> bool:
    """Tell by its suffix whether a file is a photo."""
    return path.suffix.lower() in PHOTO_SUFFIXES


def split_in_names(names: Iterable[str]) -> Split | None:
    """Return the first split that a name mentions, as train2017 and instances_val.json do."""
    return next(filter(None, (parse_name(name).split for name in names)), None)


def split_of_folders(names: Iterable[str]) -> Split | None:
    """Return the split of the first name that says nothing else, and so needs no siblings."""
    return next((split for name in names for split in splits_among([name]).values()), None)


def has_class_folders(root: Path) -> bool:
    """Tell whether photos are in two or more folders whose names say more than a split."""
    kinds = set()
    splits: set[Path] = set()
    for folder, below, names in os.walk(root, followlinks=True):
        below[:] = [path.name for path in subfolders(Path(folder))]
        splits |= {Path(folder, name) for name in splits_among(below)}
        parts = Path(folder).relative_to(root).parts
        if parts and any(is_photo(Path(name)) for name in names):
            below.clear()
            paths = (root.joinpath(*parts[: depth + 1]) for depth in range(len(parts)))
            kinds.add(tuple(p.name for p in paths if p not in splits and not _says_little(p.name)))
            if len(kinds) > 1:
                return True
        elif len(parts) > 3:
            below.clear()
    return False


def annotation_folders(parent: Path) -> list[Path]:
    """List the subfolders that are named like Annotations or labels."""
    return [path for path in subfolders(parent) if _ANNOTATION_FOLDER.search(path.name)]


def first_bytes(path: Path) -> bytes:
    """Return the start of a file, to recognise its ASCII words by in any encoding."""
    with reading(path), path.open("rb") as stream:
        return stream.read(1000).replace(b"\0", b"")


def annotation_splits(files: Iterable[Path]) -> dict[Path, Split]:
    """Return the split of each annotation folder that is named as one, like annotations/val."""
    folders = {path.parent for path in files}
    splits = splits_among(sorted(folder.name for folder in folders))
    if len({*splits.values()}) == 1 and len(folders) == 1:
        return {}  # nothing is divided
    return {folder: splits[folder.name] for folder in folders if folder.name in splits}


class PhotoFinder:
    """Finds the photo that an annotation names, by a bare name or another machine's path."""

    def __init__(self, root: Path) -> None:
        self.root = root
        photos = [path for path in walk_files(root) if is_photo(path)]
        # In VOC's layout, the other folders hold masks and previews under the same names.
        tops = {path.parent.parent for path in photos if path.parent.name == _VOC_PHOTOS}
        self.photos = [
            path
            for path in photos
            if path.parent.name == _VOC_PHOTOS or path.parent.parent not in tops
        ]
        self._splits = split_folders([ListedFile(path, BOXED, None) for path in self.photos], root)
        self._by_stem = defaultdict(list)
        for path in self.photos:
            self._by_stem[as_label(path.stem)].append(path)

    def find_paired(self, name: str, annotation: Path) -> Path:
        """Find the photo of an annotation that describes just one, and that calls it `name`."""
        # Files get renamed in pairs, and the name inside then belongs to another photo, or to none.
        named = Path(name.strip() or annotation.name)
        paired = annotation.stem + (named.suffix if is_photo(named) else annotation.suffix)
        is_paired = as_label(annotation.stem) in self._by_stem
        return self.find(paired if is_paired else str(named), annotation)

    def find(self, name: str, annotation: Path) -> Path:
        """Return the photo that best fits the name and the annotation's place. Raise on a tie."""
        given = PureWindowsPath(name)  # it takes either kind of slash
        folders = annotation.parent.parts
        split = split_of_folders([*given.parts[:-1], *folders[:-3:-1]])
        if annotation.suffix.lower() == ".json":
            split = split_in_names([annotation.stem]) or split
        photos = self._by_stem.get(as_label(given.stem)) or self._by_stem.get(as_label(given.name))
        # Each split may have a 1.jpg. Where the root is one of them, the others' are not here.
        if split and split_of_folders([self.root.absolute().name]) not in (None, split):
            photos = []
        if not photos:
            raise UnusableLabelsError("missing_photos", f"there is no photo named {given.name!r}")

        def fit(path: Path) -> tuple[int, ...]:
            photo_folders = path.parent.parts
            return (
                _shared_ending(photo_folders, given.parts[:-1]),
                path.parent == annotation.parent,
                split is not None and self.split_of(path) == split,
                _shared_ending(photo_folders, folders),
                _shared_ending(photo_folders[::-1], folders[::-1]),
                path.suffix.lower() == given.suffix.lower(),
            )

        best, *others = sorted(photos, key=fit, reverse=True)
        if others and fit(others[0]) == fit(best):
            first, second = (path.relative_to(self.root) for path in (best, others[0]))
            raise UnusableLabelsError("bad_labels", f"it could be for {first} or for {second}")
        return best

    def split_of(self, photo: Path) -> Split | None:
        """Return the split that the folders above a photo name, if any."""
        return next((self._splits[p] for p in photo.parents[::-1] if p in self._splits), None)


def _says_little(name: str) -> bool:
    """True of images, train2017 or test_images, but not of a class named 7 or test_tube."""
    words = words_of(name)
    return bool(split_named(name)) or (bool(words) and all(map(is_filler, words)))


def _shared_ending(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return len(list(takewhile(bool, map(eq, first[::-1], second[::-1]))))
