"""Read labels from class folders, with or without split folders above or below them."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

from edgecnn.data.hashing import ListedFile, identify
from edgecnn.data.photos import Dataset, Split, as_label
from edgecnn.data.readers.listing import files_in, subfolders, walk_files
from edgecnn.data.readers.user_splits.finding import with_user_split
from edgecnn.data.readers.user_splits.list_files import (
    candidate_photos,
    is_list_folder,
    may_be_list,
)
from edgecnn.data.readers.user_splits.names import parse_name, split_named, splits_among
from edgecnn.data.readers.user_splits.paths import one_for_each_folder, split_folders
from edgecnn.runtime.decoding import PHOTO_SUFFIXES
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import listed

logger = logging.getLogger(__name__)

SUBFOLDER = "subfolder"


def read_class_folders(given: Path) -> Dataset:
    """List and hash every file. A photo has a split only where the user gave it one."""
    root = _unwrapped(given)
    if not _photo_folders(root):
        holds = "holds files but no class folders" if any(walk_files(root)) else "is empty"
        raise InputError(
            f"{root} {holds}. Put the photos of each class in a folder of its own, "
            f"such as {root / 'cat'} and {root / 'dog'}, or give a CSV of path and label."
        )
    parents: Iterable[tuple[Split | None, Path]] = _top_splits(root).items() or [(None, root)]
    class_folders = []
    files = []
    for split, parent in parents:
        if split and [path.name for path in subfolders(parent)] == [parent.name]:
            parent /= parent.name  # as unpacking train.zip into train/ leaves it
        if loose := [path.name for path in files_in(parent) if not may_be_list(path)]:
            logger.warning(f"Ignoring files in {parent} that are in no class: {listed(loose)}.")
        for folder in _photo_folders(parent):
            class_folders.append(folder)
            label = as_label(folder.name)
            files += [ListedFile(path, label, split) for path in candidate_photos(folder)]
    if not class_folders:
        raise InputError(
            f"The split folders in {root} hold no class folders. Put the photos of each class in "
            "a folder of its own, or give a CSV of path and label."
        )
    _refuse_layout_folders(class_folders)
    files = with_user_split(files, given)
    classes = {as_label(folder.name) for folder in class_folders}
    return identify(root, classes, files, {SUBFOLDER: _subfolder_names(files, class_folders, root)})


def _refuse_layout_folders(class_folders: Sequence[Path]) -> None:
    """Refuse the folders that say where things are, and not what the photos show."""
    for folder in class_folders:
        name = folder.name.lower()
        if name == "labels" and {path.suffix for path in walk_files(folder)} == {".txt"}:
            raise InputError(
                f"{folder} holds text files and no photos, as YOLO's labels do. For a detector, "
                "put a classes.txt beside it, with the name of each class on a line."
            )
    names = sorted({folder.name for folder in class_folders})
    for folder in class_folders:
        name = folder.name.lower()
        has_photos = (path.suffix.lower() in PHOTO_SUFFIXES for path in walk_files(folder))
        if name == "images" or (name == "labels" and not any(has_photos)):
            raise InputError(
                f"{folder.parent} has {listed(names)}, and no labels in a format that edgecnn "
                f"reads. `{folder.name}` is not taken for a class, so rename it if it is one."
            )


def _photo_folders(folder: Path) -> list[Path]:
    return [path for path in subfolders(folder) if not is_list_folder(path)]


def _unwrapped(given: Path) -> Path:
    """Descend through lone folders: one that holds the classes or splits is no class itself."""
    root = given
    visited = {given.resolve()}
    while len(inside := _photo_folders(root)) == 1 and inside[0].resolve() not in visited:
        if inside[0].name.isalpha() and splits_among([inside[0].name]):
            return root
        root = inside[0]
        visited.add(root.resolve())
    return root if len(inside) > 1 else given


def _top_splits(root: Path) -> dict[Split, Path]:
    """Find the user's split folders. There are none if `train` is just one of the classes."""
    names = [folder.name for folder in _photo_folders(root)]
    splits = splits_among(names)
    names_by_split = defaultdict(list)
    for name, split in splits.items():
        if subfolders(root / name):
            names_by_split[split].append(name)
    if not names_by_split:
        _refuse_splits_as_classes(root, names, splits)
        return {}
    folders = {
        split: _choose_split_folder(root, split, rivals) for split, rivals in names_by_split.items()
    }
    others = [name for name in names if root / name not in folders.values()]
    if len(folders) == 1 and any(name not in splits for name in others):
        [folder] = folders.values()
        raise InputError(
            f"{folder} could be a split or a class, since it has subfolders and stands beside "
            f"{listed(others)}. Name the splits train, val and test, or rename that class."
        )
    if others:
        logger.warning(f"Ignoring {listed(others)} in {root}: not a split with class folders.")
    return folders


def _choose_split_folder(root: Path, split: Split, rivals: list[str]) -> Path:
    """Prefer the plain name: beside `train`, a folder such as train_augmented is no split."""
    first, *others = [name for name in rivals if split_named(name)] or rivals
    if others:
        raise InputError(
            f"{root / first} and {root / others[0]} are both the {split} split. Merge or move one."
        )
    return root / first


def _refuse_splits_as_classes(root: Path, names: list[str], splits: dict[str, Split]) -> None:
    example = f"such as {root / 'train' / 'cat'} and {root / 'test' / 'cat'}"
    plain = [name for name in splits if split_named(name)]
    if len({splits[name] for name in plain}) > 1 or (plain and plain == names):
        raise InputError(
            f"The split folders in {root} hold no class folders. Put the photos of each class in "
            f"a folder of its own, {example}."
        )
    # Such as cat_train and cat_test, or cat and cat_test.
    is_validity = "invalid" in " ".join(names).lower()  # "valid" is then no split
    names_by_class = defaultdict(list)
    for name in names:
        names_by_class[parse_name(name).other_words].append(name)
    for class_words, alike in names_by_class.items():
        named_splits = {parse_name(name).split for name in alike}
        if (
            class_words
            and len(named_splits) > 1
            and named_splits != {None, "train"}
            and not is_validity
        ):
            raise InputError(
                f"{listed(alike)} in {root} look like splits and not classes. Give each split and "
                f"each class a folder, {example}."
            )
    for name in names:
        repeated = [path.name for path in subfolders(root / name) if path.name in {*names} - {name}]
        if len(repeated) > 1:
            raise InputError(
                f"{root / name} could be a split or a class, since it repeats the classes "
                f"{listed(repeated)}. Give each split a folder, {example}."
            )


def _subfolder_names(
    files: Sequence[ListedFile], class_folders: Sequence[Path], root: Path
) -> dict[Path, str]:
    """Name, for each photo that has one, the first folder below its class's that is no split."""
    classes = {*class_folders}
    splits = split_folders(files, root)
    name_by_folder = {}
    for folder in {file.path.parent for file in one_for_each_folder(files)} - classes:
        below_class = takewhile(lambda path: path not in classes, (folder, *folder.parents))
        if names := [path.name for path in below_class if path not in splits]:
            name_by_folder[folder] = as_label(names[-1])
    if not name_by_folder:
        return {}
    return {
        path: name_by_folder[path.parent] for path, _, _ in files if path.parent in name_by_folder
    }
