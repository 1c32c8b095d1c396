"""The cache's entries. Each is a table, an unpacked data set or a download.

Each has a folder of the same name under `index/`, for its metadata and its users' lock files.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock
import platformdirs

from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.files import writing
from edgecnn.storage import file_stamp, record_or_none, write_record

TABLES = "tables"
DATASETS = "datasets"
WEIGHTS = "ultralytics"

_INDEX = "index"
_USER_SUFFIX = ".user"
# By subfolder. A file with any other name is not edgecnn's, and is never deleted.
_NAMES = {
    TABLES: r".+\.sqlite",
    DATASETS: r"zip-[0-9a-f]{16}|digits|cifar10|cifar100",
    WEIGHTS: r"yolo.+\.pt",
}
# Releases up to 0.4 wrote these, and nothing reads them now.
_RETIRED_NAMES = {
    "": r"(hashes|sizes|looks-1|likeness-1|timings-1)\.sqlite",
    "pixels": r"\d+x\d+-[0-9a-f]{12}\.sqlite",
}


def cache_folder() -> Path:
    """Return the user's cache folder for edgecnn, and make it if it is missing."""
    folder = platformdirs.user_cache_path("edgecnn")
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@contextmanager
def locked(lock_file: Path, wait_seconds: float) -> Iterator[None]:
    """Hold a lock file, waiting up to `wait_seconds` for it, or for ever if that is negative."""
    lock = filelock.FileLock(lock_file, timeout=wait_seconds)
    with writing(lock_file), suppress(filelock.Timeout):
        lock.acquire()
    if not lock.is_locked:
        raise MachineError(
            f"Another edgecnn command has not released {lock_file}. Wait for it to end, or stop it."
        )
    try:
        yield
    finally:
        lock.release()


@contextmanager
def index_locked(root: Path, wait_seconds: float = 300) -> Iterator[None]:
    """Hold the lock under which entries are taken into use and deleted, never both at once."""
    with locked(root / _INDEX / "lock", wait_seconds):
        yield


@dataclass(frozen=True)
class Metadata:
    """What a data set or a download was like when it was stored."""

    digest: str
    bytes: int
    source: str | None = None  # the path of the zip that it was unpacked from, in hexadecimal
    source_stamp: str | None = None

    @property
    def source_path(self) -> Path | None:
        return Path(os.fsdecode(bytes.fromhex(self.source))) if self.source else None


@dataclass(frozen=True)
class Entry:
    """One item of the cache, with the index files that go with it."""

    root: Path
    kind: str  # its subfolder
    name: str

    @property
    def path(self) -> Path:
        return self.root / self.kind / self.name

    @property
    def index_folder(self) -> Path:
        return self.root / _INDEX / self.kind / self.name

    @property
    def scratch_folder(self) -> Path:
        return self.path.with_name(f".{self.name}.partial")

    @property
    def journal_file(self) -> Path:
        """SQLite keeps it beside a table during a write."""
        return self.path.with_name(f"{self.name}-journal")

    def user_file(self, token: str) -> Path:
        """Return the lock file by which one command marks the entry as in use."""
        return self.index_folder / f"{token}{_USER_SUFFIX}"

    def metadata(self) -> Metadata | None:
        return record_or_none(self.index_folder / "metadata.json", Metadata)

    def save_metadata(self, metadata: Metadata) -> None:
        write_record(self.index_folder / "metadata.json", metadata)

    def mark_used(self) -> None:
        (self.index_folder / "used").touch()

    def last_used(self) -> float:
        """Return when it was last used, in seconds since the epoch."""
        for path in (self.index_folder / "used", self.path):
            with suppress(FileNotFoundError):
                return path.stat().st_mtime
        return 0

    def size(self) -> int:
        """Return the bytes of all its files. A data set's are not counted again each time."""
        metadata = self.metadata() if self.path.is_dir() else None
        content = metadata.bytes if metadata else _bytes_below(self.path)
        extras = (self.index_folder, self.scratch_folder, self.journal_file)
        return content + sum(map(_bytes_below, extras))

    def is_obsolete(self) -> bool:
        """Tell whether no command is expected to read it again."""
        if self.kind in _RETIRED_NAMES or not self.path.exists():
            return True
        metadata = self.metadata()
        if not (metadata and metadata.source_path):
            return self.name.startswith("zip-")
        try:
            return file_stamp(metadata.source_path.stat()) != metadata.source_stamp
        except OSError:
            return True

    def is_in_use(self) -> bool:
        """Tell whether a running command uses it, and delete killed commands' lock files.

        Call this with the index locked.
        """
        for path in self.index_folder.glob(f"*{_USER_SUFFIX}"):
            try:
                with filelock.FileLock(path, blocking=False):
                    pass
            except filelock.Timeout:
                return True
            path.unlink(missing_ok=True)
        return False

    def delete(self) -> None:
        """Delete it, index first, so that nothing vouches for a half-deleted entry."""
        for path in (self.index_folder, self.path, self.journal_file, self.scratch_folder):
            delete_tree(path)


def list_entries(root: Path) -> list[Entry]:
    """List the entries, even those with only an index left, but no links: those are the user's."""
    entries = set()
    for kind, pattern in (_NAMES | _RETIRED_NAMES).items():
        paths = (*(root / kind).glob("*"), *(root / _INDEX / kind).glob("*"))
        entries |= {Entry(root, kind, p.name) for p in paths if re.fullmatch(pattern, p.name)}
    return sorted((e for e in entries if not e.path.is_symlink()), key=lambda entry: entry.path)


def delete_tree(path: Path) -> None:
    """Delete a folder or a file, without following a link."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _bytes_below(path: Path) -> int:
    total = 0
    for file in path.rglob("*") if path.is_dir() else [path]:
        with suppress(FileNotFoundError):  # a command that is using it may delete a file
            total += 0 if file.is_dir() else file.lstat().st_size
    return total
