"""Tables in the cache, each a SQLite file. Every value is checked against a checksum when read."""

import os
import sqlite3
import struct
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from edgecnn.caching.entries import TABLES, Entry, cache_folder, index_locked
from edgecnn.caching.photo_sets import PhotoSet
from edgecnn.caching.using import use
from edgecnn.data.photos import Photo
from edgecnn.progress import working
from edgecnn.runtime.decoding import UnreadableImageError, decoding
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.files import writing
from edgecnn.runtime.text import counted
from edgecnn.storage import file_sha256, file_stamp

Row = tuple[Any, ...]
Result = TypeVar("Result")

_PHOTOS_PER_COMMIT = 512
_KEYS_PER_QUERY = 900
# Each thread may hold a full-size photo, so memory bounds their number.
_DECODE_THREADS = min(8, os.cpu_count() or 1)
# A smaller file's time goes on Python, where threads only get in each other's way.
_BYTES_WORTH_THREADS = 6000
_DAMAGE_CODES = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_CORRUPT_INDEX,
    sqlite3.SQLITE_ERROR,  # the table or a column is missing
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_READONLY_DBMOVED,
)


class CacheTable:
    """Rows by a key, in one file that every run shares.

    A damaged row reads as a missing one, and a damaged file is replaced by an empty one.
    """

    def __init__(self, name: str, columns: Sequence[str]) -> None:
        self._entry = Entry(cache_folder(), TABLES, f"{name}.sqlite")
        self.path = self._entry.path
        self._columns = list(columns)
        self._lock = threading.Lock()
        self._replacements = 0
        self._cleanup = ExitStack()
        weakref.finalize(self, self._cleanup.close)
        self._cleanup.enter_context(use(self._entry))
        with self._explaining_errors():
            self._connect()
        self._run(lambda: None)

    def get(self, keys: Iterable[object], *columns: str) -> list[Row | None]:
        """Return these columns of each key's row, or None for a key that has none."""
        keys = list(keys)
        rows = self._run(lambda: dict(self._intact_rows(keys, columns)))
        return [rows.get(key) for key in keys]

    def require(self, keys: Iterable[object], *columns: str) -> list[Row]:
        """Return rows as `get` does, but raise if one that `fill` added is missing."""
        rows = self.get(keys, *columns)
        if None in rows:
            raise MachineError(
                f"The photo cache {self.path} was damaged or deleted while this command was using "
                "it. Run the command again, with --resume if it was training."
            )
        return cast(list[Row], rows)

    def put(self, rows: Iterable[Row]) -> None:
        """Store rows, each of which starts with its key."""
        statement = f"INSERT OR REPLACE INTO entries VALUES (?, ?{', ?' * len(self._columns)})"
        checked_rows = [(key, _checksums(key, values), *values) for key, *values in rows]

        def insert() -> None:
            with self._database:
                self._database.executemany(statement, checked_rows)

        self._run(insert)

    def fill(
        self, photos: Sequence[Photo], verb: str, compute_row: Callable[[Path], Row]
    ) -> dict[str, str]:
        """Add a row for each photo without an intact one. Return why each unreadable one failed.

        `compute_row` makes the values from a file, and `verb` labels the progress bar.
        """
        unique = {photo.sha256: photo for photo in photos}
        photo_set = PhotoSet.used_now(self._entry, unique)
        replacements = self._replacements
        # Reading every value is slow, and needless while the file is as it was at the last check.
        columns = () if photo_set.is_checked() else self._columns
        present = self._run(lambda: {key for key, _ in self._intact_rows(list(unique), columns)})
        missing = [photo for sha256, photo in unique.items() if sha256 not in present]
        failures = self._add(missing, verb, compute_row) if missing else {}
        if present and self._replacements != replacements:  # the present rows went with the file
            missing = [photo for sha256, photo in unique.items() if sha256 not in failures]
            failures |= self._add(missing, verb, compute_row)
        if columns or missing:
            photo_set.mark_checked()
        return failures

    def _add(
        self, photos: Sequence[Photo], verb: str, compute_row: Callable[[Path], Row]
    ) -> dict[str, str]:
        failures: dict[str, str] = {}

        def attempt(photo: Photo) -> Row | None:
            try:
                return photo.sha256, *_row_of_unchanged(photo, compute_row)
            except UnreadableImageError as error:
                failures[photo.sha256] = error.reason
                return None

        with (
            working(f"{verb} {counted(len(photos), 'photo')}", len(photos)) as advance,
            ThreadPoolExecutor(_DECODE_THREADS) as pool,
        ):
            for start in range(0, len(photos), _PHOTOS_PER_COMMIT):
                chunk = photos[start : start + _PHOTOS_PER_COMMIT]
                is_large = (
                    chunk[0].path.is_file() and chunk[0].path.stat().st_size > _BYTES_WORTH_THREADS
                )
                outcomes = pool.map(attempt, chunk) if is_large else map(attempt, chunk)
                self.put([row for row in outcomes if row])
                advance(len(chunk))
        return failures

    def _intact_rows(
        self, keys: Sequence[object], columns: Sequence[str]
    ) -> Iterator[tuple[object, Row]]:
        """Yield each key with its values. Damaged rows are deleted, for `fill` to add again."""
        positions = [self._columns.index(column) for column in columns]
        unpack = struct.Struct(f"<{len(self._columns)}I").unpack
        selection = ", ".join(["key", "checksums", *columns] if columns else ["key"])
        damaged = []
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            batch = keys[start : start + _KEYS_PER_QUERY]
            query = f"SELECT {selection} FROM entries WHERE key IN ({','.join('?' * len(batch))})"
            for row in self._database.execute(query, batch):
                if not columns or _is_intact(row, positions, unpack):
                    yield row[0], row[2:]
                else:
                    damaged.append(row[:1])
        if damaged:
            with self._database:
                self._database.executemany("DELETE FROM entries WHERE key = ?", damaged)

    def _run(self, operation: Callable[[], Result]) -> Result:
        """Carry out an operation, on a new file if this one proves damaged."""
        with self._lock, self._explaining_errors():
            try:
                self._create_table()
                return operation()
            except sqlite3.DatabaseError as error:
                # Text that is not UTF-8 gives an error with no code.
                if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) not in _DAMAGE_CODES:
                    raise
            self._replace_file()
            self._create_table()
            return operation()

    def _connect(self) -> None:
        with writing(self.path):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._database = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
            self._cleanup.callback(self._database.close)
            self._opened_file = self.path.stat()
        self._has_table = False

    def _create_table(self) -> None:
        if self._has_table:
            return
        names = ", ".join(["checksums", *self._columns])
        if not self._database.execute("SELECT 1 FROM sqlite_master").fetchall():
            self._database.execute("PRAGMA auto_vacuum = FULL")  # so that trimming shrinks the file
            self._database.execute(f"CREATE TABLE IF NOT EXISTS entries (key PRIMARY KEY, {names})")
        self._database.execute(f"SELECT {names} FROM entries LIMIT 0")
        self._has_table = True

    def _replace_file(self) -> None:
        with index_locked(self._entry.root), writing(self.path):
            # Another command may have replaced it already.
            is_same_file = False
            with suppress(FileNotFoundError):
                is_same_file = os.path.samestat(self.path.stat(), self._opened_file)
            self._database.close()
            if is_same_file:
                self._entry.journal_file.unlink(missing_ok=True)
                self.path.unlink()
            self._connect()
        self._replacements += 1

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise MachineError(
                f"The photo cache {self.path} failed: {error}. "
                "Free some space, or run `edgecnn cache clear`, then try again."
            ) from error


def _row_of_unchanged(photo: Photo, compute_row: Callable[[Path], Row]) -> Row:
    """Refuse a file that no longer has the photo's hash, under which its row would be stored."""
    with decoding(photo.path):
        stamp = file_stamp(photo.path.stat())
        had_hash = stamp == photo.stamp or file_sha256(photo.path) == photo.sha256
    if had_hash:
        row = compute_row(photo.path)
        with suppress(FileNotFoundError):
            if file_stamp(photo.path.stat()) == stamp:
                return row
    raise UnreadableImageError(photo.path, "it changed while it was being read")


def _checksums(key: object, values: Sequence[object]) -> bytes:
    seed = _crc(key, 0)
    return struct.pack(f"<{len(values)}I", *(_crc(value, seed) for value in values))


def _is_intact(row: Row, positions: Sequence[int], unpack: Callable[[bytes], Row]) -> bool:
    """`row` is a key, its checksums, and the values of the columns at `positions`."""
    try:
        checksums = unpack(row[1])
    except (struct.error, TypeError):
        return False
    seed = _crc(row[0], 0)
    for position, value in zip(positions, row[2:], strict=True):
        if _crc(value, seed) != checksums[position]:
            return False
    return True


def _crc(value: Any, seed: int) -> int:
    """Give the same for a value before and after SQLite has stored it, as True becomes 1."""
    if isinstance(value, str):
        value = value.encode()
    elif isinstance(value, (int, float)):
        value = struct.pack("<d", value)
    return zlib.crc32(b"" if value is None else value, seed)
