"""Locks that last until a command ends. The system releases those of a killed process.

A workflow is decorated with `@holding_locks()`. Any code that it calls may then call
`lock_folder`, any number of times. The lock is released when the block that first took it ends.
"""

import itertools
import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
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
    held_keys: set[Hashable] = field(default_factory=set)


_scopes: ContextVar[tuple[_Scope, ...]] = ContextVar("scopes", default=())  # outermost first


@contextmanager
def holding_locks() -> Iterator[None]:
    """Keep the locks that are first taken in this block, or decorated function, until it ends."""
    with ExitStack() as cleanup:
        token = _scopes.set((*_scopes.get(), _Scope(cleanup)))
        try:
            yield
        finally:
            _scopes.reset(token)


def hold_for_command(key: Hashable, context: Callable[[], AbstractContextManager[object]]) -> bool:
    """Enter a context, once for each key, and leave it when the outermost workflow ends.

    Return False, without entering it, if no workflow is running.
    """
    if not _scopes.get():
        return False
    command = _scopes.get()[0]
    if key not in command.held_keys:
        command.cleanup.enter_context(context())
        command.held_keys.add(key)
    return True


def lock_folder(folder: Path, wait_seconds: float = 0) -> None:
    """Keep other commands out of a folder, or raise `BusyError` if one is in it.

    The folder is made if it is missing, and removed again if nothing was put in it.
    """
    scopes = _scopes.get()
    if not scopes:
        raise RuntimeError("lock_folder must be called inside holding_locks().")
    resolved = folder.resolve()
    if any(resolved in scope.lock_files for scope in scopes):
        return
    lock_file = resolved / LOCK_FILE
    missing_folders = list(itertools.takewhile(lambda path: not path.exists(), lock_file.parents))
    with suppress(FileNotFoundError, NotADirectoryError):
        if lock_file.stat().st_size:  # edgecnn's is empty, and is deleted on release
            raise InputError(f"{lock_file} is not edgecnn's lock file. Move or rename it.")
    lock = filelock.FileLock(lock_file, timeout=wait_seconds, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise BusyError(
            f"Another edgecnn command is changing {folder}. Wait for it to end, or stop it."
        ) from None
    status = lock_file.stat()

    def release() -> None:
        # Deleted while it is held, so that a command that opened it meanwhile tries again.
        with suppress(OSError):
            if _is_same_file(lock_file, status):
                lock_file.unlink()
        lock.release()
        with suppress(OSError):
            for made in missing_folders:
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
