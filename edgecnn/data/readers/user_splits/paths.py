"""Take sides from the photos' own paths: a folder at any depth, or the names of the files."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from edgecnn.data.hashing import ListedFile
from edgecnn.data.photos import SPLITS, Split
from edgecnn.data.readers.user_splits.matching import folded
from edgecnn.data.readers.user_splits.names import parse_name, sides_among, words_of
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.pictures import PHOTO_SUFFIXES

logger = logging.getLogger(__name__)

_HELD_OUT_HINT = re.compile("test|val|hold|held", re.IGNORECASE)  # far quicker than parsing a name
_FEWEST_HELD_OUT = 0.05  # of a class


def one_for_each_folder(files: Sequence[ListedFile]) -> list[ListedFile]:
    """And for each class in it. Asking each of 60,000 paths for its parent takes a second."""
    return list(
        {(str(file.path).rpartition(os.sep)[0], file.label): file for file in files}.values()
    )


def split_folders(files: Sequence[ListedFile], root: Path | None) -> dict[Path, Split]:
    """Those below `root`, or without it below the folder that all the photos share.

    A class's folder is none, even if the class is called "train" or "valid".
    """
    places = {(file.path.parent, file.label) for file in one_for_each_folder(files)}
    root = root or _shared_folder([folder for folder, _ in places])
    children = defaultdict(set)
    for folder, label in places:
        below_root = [path for path in (folder, *folder.parents) if root in path.parents]
        classes = [path for path in below_root if folded(path.name) == folded(label)]
        # In train/train, with the split above the class or below it, one of the two is the class.
        for path in {*below_root} - {*classes[-1:]}:
            children[path.parent].add(path.name)
    return {
        parent / name: side
        for parent, names in children.items()
        for name, side in sides_among(sorted(names)).items()
    }


def sides_from_folders(
    files: Sequence[ListedFile], root: Path | None, wanted: Collection[Split]
) -> dict[Path, Split]:
    """Empty unless they give one of the `wanted` sides."""
    folders = split_folders(files, root)
    if not (examples := [folder for folder, side in sorted(folders.items()) if side in wanted]):
        return {}
    side_of_folder: dict[Path, Split | None] = {}
    for folder in {file.path.parent for file in files}:
        above = [folders[path] for path in (folder, *folder.parents) if path in folders]
        side_of_folder[folder] = max(above, key=SPLITS.index, default=None)
    if len({*side_of_folder.values()}) == 1 and len({file.label for file in files}) > 1:
        return {}  # nothing is divided
    sides = {file.path: side for file in files if (side := side_of_folder[file.path.parent])}
    training_parents = {folder.parent for folder, side in folders.items() if side == "train"}
    lone = [folder for folder in sorted(folders) if folder.parent not in training_parents]
    held_out_classes = {file.label for file in files if sides.get(file.path) in ("val", "test")}
    if lone and len(held_out_classes) <= len({file.label for file in files}) / 2:
        raise InputError(
            f"{lone[0]} could be a split or an ordinary subfolder, since other classes have no "
            "such folder. Give each class one, or rename it."
        )
    logger.info(f"Taking the split from folders such as {examples[0]}.")
    return sides


def sides_from_file_names(files: Sequence[ListedFile]) -> dict[Path, Split]:
    return _sides_if_all_say(files) or _sides_if_held_out_say(files)


def _sides_if_held_out_say(files: Sequence[ListedFile]) -> dict[Path, Split]:
    """As in 001.jpg and test_001.jpg. Every class must have both. A stray test.jpg is no split."""
    sides: dict[Path, Split] = {}
    for file in files:
        if _HELD_OUT_HINT.search(file.path.name) and file.path.suffix.lower() in PHOTO_SUFFIXES:
            side, other_words, _ = parse_name(file.path.stem)
            if side and side != "train" and {*other_words} <= {*words_of(file.label)}:
                sides[file.path] = side
    if not sides:
        return {}
    held_out = Counter(file.label for file in files if file.path in sides)
    totals = Counter(file.label for file in files).items()
    is_split = all(max(1, _FEWEST_HELD_OUT * total) < held_out[c] < total for c, total in totals)
    return sides if is_split else {}


def _sides_if_all_say(files: Sequence[ListedFile]) -> dict[Path, Split]:
    """As in train_001.jpg and test_001.jpg. Every class must train."""
    sides = {}
    for file in files:
        if file.path.suffix.lower() in PHOTO_SUFFIXES:
            if not (side := parse_name(file.path.stem).side):
                return {}
            sides[file.path] = side
    trained_classes = {file.label for file in files if sides.get(file.path) == "train"}
    return sides if trained_classes == {file.label for file in files} else {}


def _shared_folder(folders: Sequence[Path]) -> Path:
    try:
        return Path(os.path.commonpath(folders))
    except ValueError:  # some paths are absolute and some are not
        return Path()
