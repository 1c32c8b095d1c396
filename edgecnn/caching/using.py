"""Keep an entry from being trimmed while a command uses it, and trim when the command ends.

Each user locks a file of its own, so any number can share an entry, and a killed one holds nothing.
"""

import logging
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import filelock

from edgecnn.caching.entries import Entry, index_locked
from edgecnn.caching.trimming import size_limit, trim
from edgecnn.locking import hold_for_command
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.files import writing

logger = logging.getLogger(__name__)

_TRIM_WAIT_SECONDS = 2  # a command that holds the index for longer is trimming it too


def use(entry: Entry) -> ExitStack:
    """Mark an entry as in use until the workflow ends, or else until the stack is closed."""
    stack = ExitStack()
    # Entered first, and so left last: the command's own entries count as idle by then.
    if hold_for_command(entry.root, partial(_trimming_afterwards, entry.root)):
        hold_for_command(entry, partial(_in_use, entry))
    else:
        stack.enter_context(_in_use(entry))
    return stack


@contextmanager
def _in_use(entry: Entry) -> Iterator[None]:
    user_file = entry.user_file(secrets.token_hex(8))
    lock = filelock.FileLock(user_file, thread_local=False)
    with index_locked(entry.root), writing(entry.index_folder):
        lock.acquire()
        entry.mark_used()
    try:
        yield
    finally:
        with suppress(OSError):  # the user may have deleted the cache
            entry.mark_used()
        lock.release()
        with suppress(OSError):
            user_file.unlink()


@contextmanager
def _trimming_afterwards(root: Path) -> Iterator[None]:
    limit = size_limit()  # a wrong value is refused before the work
    try:
        yield
    finally:
        try:
            trim(root, limit, _TRIM_WAIT_SECONDS)
        except MachineError as error:  # it must not cost the command's result
            logger.debug(f"The cache was not trimmed. {error}")
