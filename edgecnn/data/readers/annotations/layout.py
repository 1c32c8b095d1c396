"""Which files are photos and which annotations, which belong together, and on which side."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import takewhile
from operator import eq
from pathlib import Path, PureWindowsPath

from edgecnn.data.hashing import ListedFile
from edgecnn.data.photos import BOXED, Split, as_label
from edgecnn.data.readers.annotations.marks import UnusableLabelsError
from edgecnn.data.readers.listing import subfolders, walk_files
from edgecnn.data.readers.user_splits.names import (
    is_filler,
    parse_name,
    side_named,
    sides_among,
    words_of,
)
from edgecnn.data.readers.user_splits.paths import split_folders
from edgecnn.runtime.pictures import PHOTO_SUFFIXES

_ANNOTATION_FOLDER = re.compile(r"annot|^(anns?|labels?|xmls?|voc|coco)$", re.IGNORECASE)


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_SUFFIXES


def side_in(names: Iterable[str]) -> Split | None:
    """Of the first that has a split's word in it, as train2017 and instances_val.json do."""
    return next(filter(None, (parse_name(name).side for name in names)), None)


def folder_side(names: Iterable[str]) -> Split | None:
    """Of the first that says nothing else. Other names need their siblings to be judged."""
    return next((side for name in names for side in sides_among([name]).values()), None)


def has_class_folders(root: Path) -> bool:
    """Photos are in two or more folders whose names say more than a split does."""
    kinds = set()
    splits: set[Path] = set()
    for folder, below, names in os.walk(root, followlinks=True):
        below[:] = [path.name for path in subfolders(Path(folder))]
        splits |= {Path(folder, name) for name in sides_among(below)}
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
    return [path for path in subfolders(parent) if _ANNOTATION_FOLDER.search(path.name)]


def annotation_files(folders: Iterable[Path]) -> Iterator[Path]:
    for folder in folders:
        yield from (p for p in walk_files(folder) if p.suffix.lower() in (".xml", ".json"))


def annotation_sides(files: Iterable[Path]) -> dict[Path, Split]:
    """For those folders of annotations that are named as splits, such as annotations/val."""
    folders = {path.parent for path in files}
    sides = sides_among(sorted(folder.name for folder in folders))
    if len({*sides.values()}) == 1 and len(folders) == 1:
        return {}  # nothing is divided
    return {folder: sides[folder.name] for folder in folders if folder.name in sides}


class PhotoFinder:
    """Annotations name a photo by a path that was true on another machine, or by a bare name."""

    def __init__(self, root: Path) -> None:
        self.root, self.photos = root, [path for path in walk_files(root) if is_photo(path)]
        self._splits = split_folders([ListedFile(path, BOXED, None) for path in self.photos], root)
        self._by_stem = defaultdict(list)
        for path in self.photos:
            self._by_stem[as_label(path.stem)].append(path)

    def has(self, name: str) -> bool:
        return as_label(PureWindowsPath(name).stem) in self._by_stem

    def find(self, name: str, annotation: Path) -> Path:
        given = PureWindowsPath(name)  # it takes either kind of slash
        folders = annotation.parent.parts
        side = folder_side([*given.parts[:-1], *folders[:-3:-1]])
        side = side_in([annotation.stem] * (annotation.suffix.lower() == ".json")) or side
        photos = self._by_stem.get(as_label(given.stem), [])
        # Each split may have a 1.jpg. Where the root is one of them, the others' are not here.
        if side and folder_side([self.root.absolute().name]) not in (None, side):
            photos = []
        if not photos:
            raise UnusableLabelsError("missing_photos", f"there is no photo named {given.name!r}")

        def fit(path: Path) -> tuple[int, ...]:
            own = path.parent.parts
            return (
                _shared_ending(own, given.parts[:-1]),
                path.parent == annotation.parent,
                side is not None and self.side_of(path) == side,
                _shared_ending(own, folders),
                _shared_ending(own[::-1], folders[::-1]),
                path.suffix.lower() == given.suffix.lower(),
            )

        best, *others = sorted(photos, key=fit, reverse=True)
        if others and fit(others[0]) == fit(best):
            first, second = (path.relative_to(self.root) for path in (best, others[0]))
            raise UnusableLabelsError("bad_labels", f"it could be for {first} or for {second}")
        return best

    def side_of(self, photo: Path) -> Split | None:
        """What the folders above a photo say."""
        return next((self._splits[p] for p in photo.parents[::-1] if p in self._splits), None)


def _says_little(name: str) -> bool:
    """Such as images, train2017 or test_images; but not a class named 7, or test_tube."""
    words = words_of(name)
    return bool(side_named(name)) or (bool(words) and all(map(is_filler, words)))


def _shared_ending(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return len(list(takewhile(bool, map(eq, first[::-1], second[::-1]))))
