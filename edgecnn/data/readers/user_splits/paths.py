"""Take the split from the photos' paths: a folder at any depth, or the names of the files."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from edgecnn.data.hashing import ListedFile
from edgecnn.data.photos import SPLITS, Split
from edgecnn.data.readers.user_splits.matching import folded
from edgecnn.data.readers.user_splits.names import parse_name, splits_among, words_of
from edgecnn.runtime.decoding import PHOTO_SUFFIXES
from edgecnn.runtime.errors import InputError

logger = logging.getLogger(__name__)

_HELD_OUT_HINT = re.compile("test|val|hold|held", re.IGNORECASE)  # far quicker than parsing a name
_MIN_HELD_OUT = 0.05  # of a class


def one_for_each_folder(files: Sequence[ListedFile]) -> list[ListedFile]:
    """Pick one file for each folder and class. Finding 60,000 paths' parents takes a second."""
    return list(
        {(str(file.path).rpartition(os.sep)[0], file.label): file for file in files}.values()
    )


def split_folders(files: Sequence[ListedFile], root: Path | None) -> dict[Path, Split]:
    """Find the split folders below `root`, or else below the folder that all photos share.

    A class's folder is never one, even if the class is called "train" or "valid".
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
        parent / name: split
        for parent, names in children.items()
        for name, split in splits_among(sorted(names)).items()
    }


def splits_from_folders(
    files: Sequence[ListedFile], root: Path | None, wanted: Collection[Split]
) -> dict[Path, Split]:
    """Return each photo's split by its folders, or nothing unless a `wanted` split is there."""
    folders = split_folders(files, root)
    examples = [folder for folder, split in sorted(folders.items()) if split in wanted]
    if not examples:
        return {}
    split_by_folder: dict[Path, Split | None] = {}
    for folder in {file.path.parent for file in files}:
        above = [folders[path] for path in (folder, *folder.parents) if path in folders]
        split_by_folder[folder] = max(above, key=SPLITS.index, default=None)
    if len({*split_by_folder.values()}) == 1 and len({file.label for file in files}) > 1:
        return {}  # nothing is divided
    splits = {file.path: split for file in files if (split := split_by_folder[file.path.parent])}
    training_parents = {folder.parent for folder, split in folders.items() if split == "train"}
    lone = [folder for folder in sorted(folders) if folder.parent not in training_parents]
    held_out_classes = {file.label for file in files if splits.get(file.path) in ("val", "test")}
    if lone and len(held_out_classes) <= len({file.label for file in files}) / 2:
        raise InputError(
            f"{lone[0]} could be a split or an ordinary subfolder, since other classes have no "
            "such folder. Give each class one, or rename it."
        )
    logger.info(f"Taking the split from folders such as {examples[0]}.")
    return splits


def splits_from_file_names(files: Sequence[ListedFile]) -> dict[Path, Split]:
    """Return each photo's split by its file's name, or nothing if the names give none."""
    return _splits_if_all_named(files) or _splits_if_held_out_named(files)


def _splits_if_held_out_named(files: Sequence[ListedFile]) -> dict[Path, Split]:
    """As in 001.jpg and test_001.jpg. Every class must have both. A stray test.jpg is no split."""
    splits: dict[Path, Split] = {}
    for file in files:
        if _HELD_OUT_HINT.search(file.path.name) and file.path.suffix.lower() in PHOTO_SUFFIXES:
            split, other_words, _ = parse_name(file.path.stem)
            if split and split != "train" and {*other_words} <= {*words_of(file.label)}:
                splits[file.path] = split
    if not splits:
        return {}
    held_out = Counter(file.label for file in files if file.path in splits)
    totals = Counter(file.label for file in files).items()
    is_split = all(max(1, _MIN_HELD_OUT * total) < held_out[c] < total for c, total in totals)
    return splits if is_split else {}


def _splits_if_all_named(files: Sequence[ListedFile]) -> dict[Path, Split]:
    """As in train_001.jpg and test_001.jpg. Every class must train."""
    splits = {}
    for file in files:
        if file.path.suffix.lower() in PHOTO_SUFFIXES:
            split = parse_name(file.path.stem).split
            if not split:
                return {}
            splits[file.path] = split
    trained_classes = {file.label for file in files if splits.get(file.path) == "train"}
    return splits if trained_classes == {file.label for file in files} else {}


def _shared_folder(folders: Sequence[Path]) -> Path:
    try:
        return Path(os.path.commonpath(folders))
    except ValueError:  # some paths are absolute and some are not
        return Path()
