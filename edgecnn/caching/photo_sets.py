"""The sets of photos that commands have needed from a table.

Every data set shares the same tables. These records let trimming drop the rows of an old data set
and keep those of a recent one, and let a command skip checking rows that it has checked before.
"""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from edgecnn.caching.entries import Entry
from edgecnn.runtime.files import writing
from edgecnn.storage import file_stamp, write_bytes

_SUFFIX = ".photos"


@dataclass(frozen=True)
class PhotoSet:
    """The photos that one command needed from a table."""

    table: Entry
    path: Path  # lists the photos' hashes. Its date is when they were last needed

    @classmethod
    def used_now(cls, table: Entry, hashes: Iterable[str]) -> Self:
        """Record that these photos are needed now."""
        content = "\n".join(sorted(hashes)).encode()
        path = table.index_folder / f"{hashlib.sha256(content).hexdigest()[:16]}{_SUFFIX}"
        with writing(path):
            if path.is_file():
                path.touch()
            else:
                write_bytes(path, content)
        return cls(table, path)

    @property
    def checked_file(self) -> Path:
        """Holds the stamp that the table's file had when these rows were last checked."""
        return self.path.with_suffix(".checked")

    def hashes(self) -> list[str]:
        return self.path.read_text(errors="replace").split()

    def is_checked(self) -> bool:
        """Whether these rows have been checked since the table's file last changed."""
        with suppress(OSError):
            return self.checked_file.read_bytes() == self._table_stamp()
        return False

    def mark_checked(self) -> None:
        """Record that these rows are intact in the table as it is now."""
        with suppress(OSError):  # the rows are then only checked again
            self.checked_file.write_bytes(self._table_stamp())

    def _table_stamp(self) -> bytes:
        return file_stamp(self.table.path.stat()).encode()


class TableTrimmer:
    """Drops sets of photos from a table that no command is using."""

    def __init__(self, table: Entry) -> None:
        self._table = table
        paths = table.index_folder.glob(f"*{_SUFFIX}")
        self.photo_sets = [PhotoSet(table, path) for path in paths]
        self._references = Counter[str]()
        self._counts = {}
        for photo_set in self.photo_sets:
            hashes = photo_set.hashes()
            self._references.update(hashes)
            self._counts[photo_set] = len(hashes)

    def share_of(self, photo_set: PhotoSet) -> float:
        """Return the fraction of the table's rows that a set needs."""
        return self._counts[photo_set] / max(len(self._references), 1)

    def drop(self, photo_set: PhotoSet) -> None:
        """Delete the rows that no other set needs, or the whole table if it is damaged."""
        if not photo_set.path.exists():  # it went with its table
            return
        hashes = photo_set.hashes()
        self._references.subtract(hashes)
        unneeded = [(sha256,) for sha256 in hashes if not self._references[sha256]]
        try:
            with closing(sqlite3.connect(self._table.path)) as database, database:
                # Some builds overwrite deleted rows, and journal them, which takes space and time.
                database.execute("PRAGMA secure_delete = OFF")
                database.executemany("DELETE FROM entries WHERE key = ?", unneeded)
        except sqlite3.Error:
            self._table.delete()
        photo_set.checked_file.unlink(missing_ok=True)
        photo_set.path.unlink(missing_ok=True)
