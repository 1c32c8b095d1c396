"""Read labels from class folders, with or without train, val and test folders above them."""

import logging
import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from edgecnn.data.photos import Dataset, Photo, SkippedFile, Split
from edgecnn.progress import working
from edgecnn.runtime.errors import InputError
from edgecnn.storage import file_sha256
from edgecnn.text import counted, listed, printable

logger = logging.getLogger(__name__)

_SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"}


def read_class_folders(root: Path) -> Dataset:
    """List and hash every file. A photo has a split only where the user's folders give one."""
    if not _subfolders(root):
        holds = "holds files but no class folders" if _entries(root) else "is empty"
        raise InputError(
            f"{root} {holds}. Put the photos of each class in a folder of its own, "
            f"such as {root / 'cat'} and {root / 'dog'}."
        )
    parents: Iterable[tuple[Split | None, Path]] = _split_folders(root).items() or [(None, root)]
    classes: set[str] = set()
    files = []
    for split, parent in parents:
        if loose := [path.name for path in _entries(parent) if not path.is_dir()]:
            logger.warning(f"Ignoring files in {parent} that are in no class: {listed(loose)}.")
        for folder in _subfolders(parent):
            # macOS stores accents decomposed, and a label must compare equal everywhere.
            label = unicodedata.normalize("NFC", printable(folder.name))
            classes.add(label)
            files += [(path, label, split) for path in walk_files(folder)]

    photos, skipped = [], []
    with working(f"Reading {counted(len(files), 'file')}", len(files)) as advance:
        for path, label, split in files:
            try:
                photos.append(Photo(file_sha256(path), path, label, split))
            except OSError as error:
                skipped.append(skip(root, path, str(error.strerror)))
            advance(1)
    # Hash order is a shuffle that no renaming changes.
    photos.sort(key=lambda photo: (photo.sha256, photo.label))
    return Dataset(root, tuple(sorted(classes)), tuple(photos), tuple(skipped))


def skip(root: Path, path: Path, reason: str) -> SkippedFile:
    logger.warning(f"Skipping {path}: {reason}.")
    return SkippedFile(printable(path.relative_to(root).as_posix()), printable(reason))


def walk_files(folder: Path, visited: set[Path] | None = None) -> Iterator[Path]:
    """Every visible file below a folder, in name order. Each linked folder is entered once."""
    visited = visited if visited is not None else {folder.resolve().parent}
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    for path in _entries(folder):
        if path.is_dir():
            yield from walk_files(path, visited)
        elif path.is_file() or not path.exists():  # a broken link is reported, a pipe is not read
            yield path


def _split_folders(root: Path) -> dict[Split, Path]:
    """The user's own splits. Empty where the folders are classes, of which `train` may be one."""
    found: dict[Split, Path] = {}
    others = []
    for folder in _subfolders(root):
        split = _SPLIT_NAMES.get(folder.name.lower())
        if split is None or not _subfolders(folder):
            others.append(folder.name)
        elif split in found:
            raise InputError(
                f"{found[split]} and {folder} are both the {split} split. Merge or move one."
            )
        else:
            found[split] = folder
    if not found:
        if others and all(name.lower() in _SPLIT_NAMES for name in others):
            raise InputError(
                f"The split folders in {root} hold no class folders. Put the photos of each "
                f"class in a folder of its own, such as {root / others[0] / 'cat'}."
            )
        inside = {tuple(path.name for path in _subfolders(root / name)) for name in others}
        if len(inside) == 1 and any(inside) and any("train" in name.lower() for name in others):
            raise InputError(
                f"{listed(others)} in {root} look like splits and not classes, since each holds "
                "the same folders. Rename them to train, val and test."
            )
        return {}
    if len(found) == 1 and any(name.lower() not in _SPLIT_NAMES for name in others):
        [folder] = found.values()
        raise InputError(
            f"{folder} could be a split or a class, since it has subfolders and stands beside "
            f"{listed(others)}. Name the splits train, val and test, or rename that class."
        )
    if others:
        logger.warning(f"Ignoring {listed(others)} in {root}: not a split with class folders.")
    if "val" in found and "test" not in found:
        # The user's held-out photos must stay out of every decision.
        found["test"] = found.pop("val")
    return found


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()]


def _entries(folder: Path) -> list[Path]:
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208 - sorting names is faster than paths
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    return [
        folder / name
        for name in names
        if not name.startswith(".") and name.lower() not in _SYSTEM_NAMES
    ]
