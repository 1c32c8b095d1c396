"""The `cache` command: show, trim or clear the cache of decoded photos and downloads."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from edgecnn.caching.entries import Entry, cache_folder, index_locked, list_entries
from edgecnn.caching.trimming import size_limit, trim
from edgecnn.results import short_repr
from edgecnn.runtime.text import printable


@dataclass(frozen=True)
class CacheEntry:
    """One table, unpacked data set or download in the cache."""

    name: str  # its path below the cache's folder
    bytes: int
    last_used: datetime
    in_use: bool  # by a command that is running
    source: str | None  # the zip that it was unpacked from


@dataclass(frozen=True)
class CacheResult:
    """What the cache holds after the command."""

    folder: Path
    bytes: int
    limit_bytes: int
    entries: tuple[CacheEntry, ...]  # most recently used first
    freed_bytes: int | None = None  # by trimming or clearing

    def __repr__(self) -> str:
        return short_repr(
            self,
            folder=self.folder,
            bytes=self.bytes,
            entries=len(self.entries),
            freed_bytes=self.freed_bytes,
        )


def show_cache() -> CacheResult:
    """List what the cache holds."""
    return _contents()


def trim_cache() -> CacheResult:
    """Bring the cache under its limit, as every command that uses it does when it ends."""
    return _trim_to(size_limit())


def clear_cache() -> CacheResult:
    """Delete every entry that no running command is using."""
    return _trim_to(0)


def _trim_to(limit: int) -> CacheResult:
    bytes_before = _contents().bytes
    trim(cache_folder(), limit)
    return _contents(bytes_before)


def _contents(bytes_before: int | None = None) -> CacheResult:
    root = cache_folder()
    with index_locked(root):
        entries = [_describe(entry) for entry in list_entries(root)]
    entries.sort(key=lambda entry: entry.last_used, reverse=True)
    size = sum(entry.bytes for entry in entries)
    freed = None if bytes_before is None else max(bytes_before - size, 0)
    return CacheResult(root, size, size_limit(), tuple(entries), freed)


def _describe(entry: Entry) -> CacheEntry:
    metadata = entry.metadata()
    source = metadata.source_path if metadata else None
    return CacheEntry(
        name=entry.path.relative_to(entry.root).as_posix(),
        bytes=entry.size(),
        last_used=datetime.fromtimestamp(entry.last_used(), UTC),
        in_use=entry.is_in_use(),
        source=printable(str(source)) if source else None,
    )
