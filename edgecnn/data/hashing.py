"""Identify listed files by their content. An unchanged file is not read twice."""

import os
import stat
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from edgecnn.data.database import CacheTable
from edgecnn.data.photos import Dataset, Photo, Split
from edgecnn.progress import working
from edgecnn.runtime.errors import raise_if_machine_failed
from edgecnn.runtime.text import counted
from edgecnn.storage import file_sha256, file_stamp

# A file system's clock may tick this slowly, so a younger file could change again unnoticed.
_SETTLED_SECONDS = 3


class ListedFile(NamedTuple):
    """A file that a reader has labelled, before it is hashed."""

    path: Path
    label: str
    split: Split | None


def identify(
    root: Path,
    classes: Iterable[str],
    files: Sequence[ListedFile],
    columns: Mapping[str, Mapping[Path, str]],
) -> Dataset:
    """Hash the files, and make a data set of them.

    The photos come in hash order, which is a shuffle that no renaming changes.
    """
    table = CacheTable("hashes", ["stamp", "sha256"])
    cwd = Path.cwd()
    settled_before = time.time() - _SETTLED_SECONDS
    keys = [os.fsencode(os.path.join(cwd, file.path)) for file in files]  # noqa: PTH118 - faster
    # A user's only held-out split becomes the test split, so that it steers no training.
    held_out: Split = "val" if any(file.split == "test" for file in files) else "test"
    photos = []
    failures = []
    new_rows = []
    with working(f"Reading {counted(len(files), 'file')}", len(files)) as advance:
        for file, key, row in zip(files, keys, table.get(keys, "stamp", "sha256"), strict=True):
            advance(1)
            try:
                status = file.path.stat()
                if not stat.S_ISREG(status.st_mode):
                    failures.append((file.path, "it is not a file"))
                    continue
                stamp = file_stamp(status)
                is_settled = status.st_ctime < settled_before
                cached_stamp, sha256 = row or (None, "")
                if cached_stamp != stamp:
                    sha256 = file_sha256(file.path)
                    if is_settled:
                        new_rows.append((key, stamp, sha256))
            except OSError as error:
                raise_if_machine_failed(error, file.path)
                failures.append((file.path, str(error.strerror)))
                continue
            split = held_out if file.split == "val" else file.split
            known_stamp = stamp if is_settled else None
            photos.append(Photo(sha256, file.path, file.label, split, stamp=known_stamp))
    table.put(new_rows)
    photos.sort(key=lambda photo: (photo.sha256, photo.label))
    return Dataset(root, tuple(sorted(classes)), tuple(photos), (), columns).without_files(failures)
