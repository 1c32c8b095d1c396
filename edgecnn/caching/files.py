"""Data sets and downloads in the cache. Each is checked before use, and made again if it fails."""

import hashlib
import logging
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from edgecnn.caching.entries import (
    DATASETS,
    WEIGHTS,
    Entry,
    Metadata,
    cache_folder,
    delete_tree,
    locked,
)
from edgecnn.caching.using import use
from edgecnn.runtime.files import writing
from edgecnn.storage import file_sha256, file_stamp

logger = logging.getLogger(__name__)


def cached_dataset(name: str, build: Callable[[Path], None], source: Path | None = None) -> Path:
    """Return a folder with exactly the files that `build` writes into the folder it is given.

    The copy is deleted once its `source`, a zip, has changed or gone.
    """
    entry = Entry(cache_folder(), DATASETS, name)
    with _sole_builder(entry):
        stored = entry.metadata()
        metadata = _folder_metadata(entry.path)
        if not (stored and stored.digest == metadata.digest):
            if stored and entry.path.exists():
                logger.info(f"Files in {entry.path} have changed, so it is being made again.")
            with _staging(entry) as staged:
                staged.mkdir()
                build(staged)
            metadata = _folder_metadata(entry.path)
        if source:
            encoded_path = os.fsencode(source.absolute()).hex()  # it need not be valid UTF-8
            stamp = file_stamp(source.stat())
            metadata = replace(metadata, source=encoded_path, source_stamp=stamp)
        if metadata != stored:
            entry.save_metadata(metadata)
    return entry.path


def cached_weights(name: str, download: Callable[[Path], None]) -> Path:
    """Return a PyTorch checkpoint as `download` first wrote it, to the path it is given."""
    entry = Entry(cache_folder(), WEIGHTS, name)
    with _sole_builder(entry):
        stored = entry.metadata()
        if stored and entry.path.is_file() and file_sha256(entry.path) == stored.digest:
            return entry.path
        # Releases up to 0.4 stored no hash. A checkpoint is a zip, with checksums of its own.
        if stored or not _is_intact_zip(entry.path):
            with _staging(entry) as staged:
                download(staged)
        entry.save_metadata(Metadata(file_sha256(entry.path), entry.path.stat().st_size))
    return entry.path


@contextmanager
def _sole_builder(entry: Entry) -> Iterator[None]:
    """A second command waits for the first one's copy, however long that takes to make."""
    with use(entry), locked(entry.index_folder / "build.lock", -1), writing(entry.path):
        delete_tree(entry.scratch_folder)  # a killed command may have left it
        yield


@contextmanager
def _staging(entry: Entry) -> Iterator[Path]:
    """Yield a path whose file or folder replaces the entry only if the block succeeds."""
    entry.scratch_folder.mkdir(parents=True)
    staged = entry.scratch_folder / "new"
    try:
        yield staged
        if os.path.lexists(entry.path):
            entry.path.rename(entry.scratch_folder / "old")
        staged.rename(entry.path)
    finally:
        delete_tree(entry.scratch_folder)


def _folder_metadata(folder: Path) -> Metadata:
    """Digest every file's name and stamp, which is much faster than reading them."""
    lines = []
    size = 0
    pending = [os.fspath(folder)] if folder.is_dir() else []
    while pending:
        with os.scandir(pending.pop()) as children:
            # A file browser leaves hidden files, and no data set is read from them.
            for child in (child for child in children if not child.name.startswith(".")):
                if child.is_dir(follow_symlinks=False):
                    pending.append(child.path)
                    lines.append(child.path)
                    continue
                status = child.stat(follow_symlinks=False)
                lines.append(f"{child.path} {file_stamp(status)}")
                size += status.st_size
    listing = os.fsencode("\0".join(sorted(lines)))
    return Metadata(hashlib.sha256(listing).hexdigest(), size)


def _is_intact_zip(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error):
        return False
