"""Preprocessed pixels on disk, keyed by content hash, so that each photo is decoded once."""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import platformdirs

from edgecnn.data.photos import Photo
from edgecnn.progress import working
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.images import Pixels, UnreadableImageError, preprocess
from edgecnn.storage import writing
from edgecnn.text import counted

_PHOTOS_PER_COMMIT = 256
# Each thread may hold a full-size photo, so memory bounds their number.
_DECODE_THREADS = min(8, os.cpu_count() or 1)


def cache_folder() -> Path:
    return platformdirs.user_cache_path("edgecnn")


class PixelCache:
    """One SQLite file for each preprocessing rule, shared by all runs and safe to delete."""

    def __init__(self, rule: Preprocessing) -> None:
        self.rule = rule
        digest = hashlib.sha256(repr(rule).encode()).hexdigest()[:12]
        self.path = cache_folder() / "pixels" / f"{rule.width}x{rule.height}-{digest}.sqlite"
        with writing(self.path):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = threading.Lock()
        with self._transaction():
            self._database = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS pixels (sha256 TEXT PRIMARY KEY, rgb BLOB NOT NULL)"
            )

    def __del__(self) -> None:
        if hasattr(self, "_database"):
            self._database.close()

    def add(self, photos: Sequence[Photo]) -> dict[str, str]:
        """Decode the photos that are new. Returns why each unreadable one failed, by hash."""
        with self._transaction():
            cached = {row[0] for row in self._database.execute("SELECT sha256 FROM pixels")}
        new = list({p.sha256: p for p in photos if p.sha256 not in cached}.values())
        failures: dict[str, str] = {}
        if not new:
            return failures
        with (
            working(f"Decoding {counted(len(new), 'photo')}", len(new)) as advance,
            ThreadPoolExecutor(_DECODE_THREADS) as pool,
        ):
            for start in range(0, len(new), _PHOTOS_PER_COMMIT):
                chunk = new[start : start + _PHOTOS_PER_COMMIT]
                rows = []
                for photo, outcome in zip(chunk, pool.map(self._decode, chunk), strict=True):
                    if isinstance(outcome, UnreadableImageError):
                        failures[photo.sha256] = outcome.reason
                    else:
                        rows.append((photo.sha256, outcome))
                with self._transaction(), self._database:
                    self._database.executemany("INSERT OR IGNORE INTO pixels VALUES (?, ?)", rows)
                advance(len(chunk))
        return failures

    def read(self, hashes: Sequence[str]) -> Pixels:
        """(photos, height, width, 3) uint8."""
        query = "SELECT rgb FROM pixels WHERE sha256 = ?"
        with self._transaction():
            rows = [self._database.execute(query, (sha256,)).fetchone()[0] for sha256 in hashes]
        shape = (len(rows), self.rule.height, self.rule.width, 3)
        return np.frombuffer(b"".join(rows), np.uint8).reshape(shape)

    def _decode(self, photo: Photo) -> bytes | UnreadableImageError:
        try:
            return preprocess(photo.path, self.rule).tobytes()
        except UnreadableImageError as error:
            return error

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
