"""Read labels from class folders, with or without train, val and test folders above them."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from edgecnn.data.hashing import Listed, identify
from edgecnn.data.photos import SPLIT_NAMES, Dataset, Split, as_label
from edgecnn.runtime.errors import InputError, raise_if_machine_failed
from edgecnn.text import listed

logger = logging.getLogger(__name__)

SUBFOLDER = "subfolder"

_SYSTEM_NAMES = {
    "__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found",
    "system volume information", "icon\r",
}  # fmt: skip


def read_class_folders(given: Path) -> Dataset:
    """List and hash every file. A photo has a split only where the user's folders give one."""
    root = _unwrapped(given)
    if not subfolders(root):
        holds = "holds files but no class folders" if _entries(root) else "is empty"
        raise InputError(
            f"{root} {holds}. Put the photos of each class in a folder of its own, "
            f"such as {root / 'cat'} and {root / 'dog'}, or give a CSV of path and label."
        )
    parents: Iterable[tuple[Split | None, Path]] = _split_folders(root).items() or [(None, root)]
    classes: set[str] = set()
    files, groups = [], {}
    for split, parent in parents:
        if split and [path.name for path in subfolders(parent)] == [parent.name]:
            parent /= parent.name  # as unpacking train.zip into train/ leaves it
        if loose := [entry.name for entry in _entries(parent) if not _is_folder(entry)]:
            logger.warning(f"Ignoring files in {parent} that are in no class: {listed(loose)}.")
        for folder in subfolders(parent):
            label, depth = as_label(folder.name), len(folder.parts)
            classes.add(label)
            for path in walk_files(folder):
                files.append(Listed(path, label, split))
                if len(path.parts) > depth + 1:
                    groups[path] = as_label(path.parts[depth])
    if not classes:
        raise InputError(
            f"The split folders in {root} hold no class folders. Put the photos of each class in "
            "a folder of its own, or give a CSV of path and label."
        )
    return identify(root, classes, files, {SUBFOLDER: groups})


def is_hidden(name: str) -> bool:
    """Or else put there by an operating system."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES or name.endswith("Zone.Identifier")


def walk_files(folder: Path, visited: set[Path] | None = None) -> Iterator[Path]:
    """Every visible file below a folder, in name order. Each linked folder is entered once."""
    visited = visited if visited is not None else {folder.resolve().parent}
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    for entry in _entries(folder):
        if _is_folder(entry):
            yield from walk_files(folder / entry.name, visited)
        elif entry.is_symlink() or entry.is_file():  # a broken link is reported, a pipe is not read
            yield folder / entry.name


def _unwrapped(given: Path) -> Path:
    """A lone folder that holds the classes or the splits is no class itself."""
    root, visited = given, {given.resolve()}
    while len(inside := subfolders(root)) == 1 and inside[0].resolve() not in visited:
        if inside[0].name.lower() in SPLIT_NAMES:
            return root
        root = inside[0]
        visited.add(root.resolve())
    return root if len(inside) > 1 else given


def _split_folders(root: Path) -> dict[Split, Path]:
    """The user's own splits. Empty where the folders are classes, of which `train` may be one."""
    found: dict[Split, Path] = {}
    others = []
    for folder in subfolders(root):
        split = SPLIT_NAMES.get(folder.name.lower())
        if split is None or not subfolders(folder):
            others.append(folder.name)
        elif split in found:
            raise InputError(
                f"{found[split]} and {folder} are both the {split} split. Merge or move one."
            )
        else:
            found[split] = folder
    if not found:
        if others and all(name.lower() in SPLIT_NAMES for name in others):
            raise InputError(
                f"The split folders in {root} hold no class folders. Put the photos of each "
                f"class in a folder of its own, such as {root / others[0] / 'cat'}."
            )
        # Such as seg_train and seg_test, but not trainers.
        words = {SPLIT_NAMES.get(word) for name in others for word in _words(name)}
        if {"train"} < words - {None} and all(subfolders(root / name) for name in others):
            raise InputError(
                f"{listed(others)} in {root} look like splits and not classes. "
                "Rename them to train, val and test."
            )
        return {}
    if len(found) == 1 and any(name.lower() not in SPLIT_NAMES for name in others):
        [folder] = found.values()
        raise InputError(
            f"{folder} could be a split or a class, since it has subfolders and stands beside "
            f"{listed(others)}. Name the splits train, val and test, or rename that class."
        )
    if others:
        logger.warning(f"Ignoring {listed(others)} in {root}: not a split with class folders.")
    return found


def _words(name: str) -> list[str]:
    return [word.lower().removesuffix("set") for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _entries(folder) if _is_folder(entry)]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # A DirEntry raises for a link to itself, where a Path says no.
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted((e for e in entries if not is_hidden(e.name)), key=lambda e: e.name)
    except OSError as error:
        raise_if_machine_failed(error, folder)
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from error
