"""Locks on folders, which last until a command ends. The system drops those of a killed process.

A workflow is decorated with `@holding_locks()`. Any code that it calls may then call
`lock_folder`, any number of times. The lock is released when the workflow that first took it ends.
"""

import atexit
import itertools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import filelock

from edgecnn.runtime.errors import InputError

LOCK_FILE = ".lock"


class BusyError(InputError):
    """Another command holds the lock."""


@dataclass
class _Scope:
    cleanup: ExitStack
    lock_files: dict[Path, os.stat_result] = field(default_factory=dict)  # by resolved folder


_scopes: ContextVar[tuple[_Scope, ...]] = ContextVar("scopes", default=())  # outermost first
_process_cleanup = ExitStack()
atexit.register(_process_cleanup.close)


@contextmanager
def holding_locks() -> Iterator[None]:
    """Keep the locks that are first taken in this block, or decorated function, until it ends."""
    with ExitStack() as cleanup:
        token = _scopes.set((*_scopes.get(), _Scope(cleanup)))
        try:
            yield
        finally:
            _scopes.reset(token)


def command_cleanup() -> ExitStack:
    """Return the stack that unwinds after the outermost workflow, or else at the process's exit."""
    scopes = _scopes.get()
    return scopes[0].cleanup if scopes else _process_cleanup


def lock_folder(folder: Path, wait_seconds: float = 0) -> None:
    """Keep other commands out of a folder, or raise `BusyError` if one is in it.

    The folder is made if it is missing, and removed again if nothing was put in it.
    """
    scopes = _scopes.get()
    resolved = folder.resolve()
    if not scopes or any(resolved in scope.lock_files for scope in scopes):
        return
    lock_file = resolved / LOCK_FILE
    upwards = (lock_file, *lock_file.parents)
    missing = list(itertools.takewhile(lambda path: not path.exists(), upwards))
    lock = filelock.FileLock(lock_file, timeout=wait_seconds, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise BusyError(
            f"Another edgecnn command is changing {folder}. Wait for it to end, or stop it."
        ) from None
    status = lock_file.stat()

    def release() -> None:
        with suppress(OSError):
            if lock_file in missing and _is_same_file(lock_file, status):
                lock_file.unlink()
        lock.release()
        with suppress(OSError):
            for made in missing[1:]:
                made.rmdir()

    scopes[-1].lock_files[resolved] = status
    scopes[-1].cleanup.callback(release)


def check_still_locked(path: Path) -> None:
    """Refuse to change a path in a locked folder that has since been moved or deleted.

    Its lock went with it, so whatever has its name now may be another command's.
    """
    for scope in _scopes.get():
        for folder, status in scope.lock_files.items():
            is_inside = path.resolve().is_relative_to(folder)
            if is_inside and not _is_same_file(folder / LOCK_FILE, status):
                raise InputError(
                    f"{folder} was moved or deleted while this command was changing it. "
                    "Run the command again."
                )


def _is_same_file(path: Path, status: os.stat_result) -> bool:
    return path.exists() and os.path.samestat(path.stat(), status)
