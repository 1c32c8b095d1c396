"""List folders in name order, without the files that are hidden or belong to the system."""

import os
from collections.abc import Iterator
from pathlib import Path

from edgecnn.runtime.errors import InputError, raise_if_machine_failed

_SYSTEM_NAMES = {
    "__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found",
    "system volume information", "icon\r",
}  # fmt: skip


def is_hidden(name: str) -> bool:
    """Whether a file is hidden, or was put there by an operating system."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES or name.endswith("Zone.Identifier")


def walk_files(folder: Path, visited: set[Path] | None = None) -> Iterator[Path]:
    """Yield every visible file below a folder, in name order. Each link is followed once."""
    visited = visited if visited is not None else {folder.resolve().parent}
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    for entry in _entries(folder):
        if _is_folder(entry):
            yield from walk_files(folder / entry.name, visited)
        elif _is_file(entry):
            yield folder / entry.name


def subfolders(folder: Path) -> list[Path]:
    """List a folder's visible subfolders."""
    return [folder / entry.name for entry in _entries(folder) if _is_folder(entry)]


def files_in(folder: Path, but_not: tuple[str, ...] = ()) -> list[Path]:
    """List a folder's visible files, except those with the lower-case suffixes `but_not`."""
    entries = (entry for entry in _entries(folder) if not entry.name.lower().endswith(but_not))
    return [folder / entry.name for entry in entries if not _is_folder(entry) and _is_file(entry)]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # A DirEntry raises for a link to itself, where a Path says no.
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()


def _is_file(entry: os.DirEntry[str]) -> bool:
    """A broken link counts, so that it is reported. A pipe does not, so that it is not read."""
    return entry.is_symlink() or entry.is_file()


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted((e for e in entries if not is_hidden(e.name)), key=lambda e: e.name)
    except OSError as error:
        raise_if_machine_failed(error, folder)
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from error
