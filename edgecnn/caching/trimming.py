"""Keep the cache under its size limit, by evicting what was least recently used."""

import logging
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic import ByteSize, TypeAdapter, ValidationError

from edgecnn.caching.entries import Entry, index_locked, list_entries
from edgecnn.caching.photo_sets import TableTrimmer
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.files import writing
from edgecnn.runtime.text import file_size

logger = logging.getLogger(__name__)

LIMIT_VARIABLE = "EDGECNN_CACHE_SIZE"
DEFAULT_LIMIT = 10 * 10**9


class _Eviction(NamedTuple):
    entry: Entry
    last_used: float
    bytes: float
    carry_out: Callable[[], None]


def size_limit() -> int:
    """Return the cache's limit in bytes, from the environment or else the default."""
    text = os.environ.get(LIMIT_VARIABLE)
    try:
        return int(TypeAdapter(ByteSize).validate_python(text)) if text else DEFAULT_LIMIT
    except ValidationError:
        raise InputError(
            f"{LIMIT_VARIABLE} is {text!r}, which is not a size. Give one such as 500MB or 20GB."
        ) from None


def trim(root: Path, limit: int, wait_seconds: float = 300) -> None:
    """Delete what is obsolete, then evict until `limit` is met. Entries in use are left alone."""
    with index_locked(root, wait_seconds), writing(root):
        sizes = {}
        idle = []
        for entry in list_entries(root):
            is_idle = not entry.is_in_use()
            if is_idle and (limit == 0 or entry.is_obsolete()):
                entry.delete()
                continue
            sizes[entry] = entry.size()
            if is_idle:
                idle.append(entry)
        if sum(sizes.values()) <= limit:
            return
        evictions = [eviction for entry in idle for eviction in _evictions(entry, sizes[entry])]
        # What is over the limit by itself goes first, or it would push out all the rest in vain.
        evictions.sort(key=lambda eviction: (eviction.bytes <= limit, eviction.last_used))
        largest = max((eviction.bytes for eviction in evictions), default=0)
        if largest > limit:
            logger.info(
                f"One data set takes {file_size(round(largest))} in the cache, whose limit is "
                f"{file_size(limit)}, so the next command will read it again. To keep it, raise "
                f"{LIMIT_VARIABLE}."
            )
        for eviction in evictions:
            eviction.carry_out()
            sizes[eviction.entry] = eviction.entry.size()
            if sum(sizes.values()) <= limit:
                return


def _evictions(entry: Entry, size: int) -> Iterator[_Eviction]:
    """Yield one for each set of photos in a table, and one for whatever is left of the entry."""
    trimmer = TableTrimmer(entry)
    last_used = entry.last_used()
    for photo_set in trimmer.photo_sets:
        set_used = photo_set.path.stat().st_mtime
        set_size = size * trimmer.share_of(photo_set)
        last_used = max(last_used, set_used)
        yield _Eviction(entry, set_used, set_size, partial(trimmer.drop, photo_set))
    yield _Eviction(entry, last_used, 0 if trimmer.photo_sets else size, entry.delete)
