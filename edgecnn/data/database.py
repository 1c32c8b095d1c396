"""The cache folder, and the SQLite files in it. All of it is safe to delete."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from edgecnn.data.photos import Photo
from edgecnn.progress import working
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.pictures import UnreadableImageError
from edgecnn.storage import writing
from edgecnn.text import counted

Row = tuple[Any, ...]

_PHOTOS_PER_COMMIT = 512
_KEYS_PER_QUERY = 900
# Each thread may hold a full-size photo, so memory bounds their number.
_DECODE_THREADS = min(8, os.cpu_count() or 1)
# A smaller file's time goes on Python, where threads only get in each other's way.
_BYTES_WORTH_THREADS = 6000


def cache_folder() -> Path:
    folder = platformdirs.user_cache_path("edgecnn")
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


class Table:
    """Rows by a key, in one file that every run shares."""

    def __init__(self, name: str, columns: Sequence[str]) -> None:
        self.path, self._columns = cache_folder() / f"{name}.sqlite", columns
        with writing(self.path):
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
        self._lock = threading.Lock()
        with self._transaction():
            self._database = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
            self._database.execute(
                f"CREATE TABLE IF NOT EXISTS entries (key PRIMARY KEY, {', '.join(columns)})"
            )

    def __del__(self) -> None:
        if hasattr(self, "_database"):
            self._database.close()

    def get(self, keys: Iterable[object], *columns: str) -> list[Row | None]:
        keys, found = list(keys), dict[object, Row]()
        with self._transaction():
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                marks = ",".join("?" * len(some))
                query = f"SELECT key, {', '.join(columns)} FROM entries WHERE key IN ({marks})"
                found |= {row[0]: row[1:] for row in self._database.execute(query, some)}
        return [found.get(key) for key in keys]

    def put(self, rows: Iterable[Row]) -> None:
        """Each row starts with its key."""
        statement = f"INSERT OR REPLACE INTO entries VALUES (?{', ?' * len(self._columns)})"
        with self._transaction(), self._database:
            self._database.executemany(statement, rows)

    def fill(
        self, photos: Sequence[Photo], verb: str, row_of: Callable[[Path], Row]
    ) -> dict[str, str]:
        """Add a row for each photo that has none. Returns why each unreadable one failed."""
        unique = {photo.sha256: photo for photo in photos}
        known = self.get(unique, "key")
        new = [photo for photo, row in zip(unique.values(), known, strict=True) if row is None]
        failures: dict[str, str] = {}
        if not new:
            return failures

        def attempt(photo: Photo) -> Row | None:
            try:
                return photo.sha256, *row_of(photo.path)
            except UnreadableImageError as error:
                failures[photo.sha256] = error.reason
                return None

        with (
            working(f"{verb} {counted(len(new), 'photo')}", len(new)) as advance,
            ThreadPoolExecutor(_DECODE_THREADS) as pool,
        ):
            for start in range(0, len(new), _PHOTOS_PER_COMMIT):
                chunk = new[start : start + _PHOTOS_PER_COMMIT]
                large = (
                    chunk[0].path.is_file() and chunk[0].path.stat().st_size > _BYTES_WORTH_THREADS
                )
                outcomes = pool.map(attempt, chunk) if large else map(attempt, chunk)
                self.put([row for row in outcomes if row])
                advance(len(chunk))
        return failures

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise MachineError(
                f"The photo cache {self.path} failed: {error}. "
                "Free some space, or delete that file, then try again."
            ) from error
