"""Errors that users are meant to read. Each message gives the cause and the remedy."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

# EINVAL and EOVERFLOW come from seeking to where a damaged header points.
_FAULTS_OF_THE_FILE = {
    errno.EACCES, errno.EINVAL, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENOENT,
    errno.ENOTDIR, errno.ENXIO, errno.EOVERFLOW, errno.EPERM,
}  # fmt: skip
_OUT_OF_MEMORY = re.compile(
    "RESOURCE_EXHAUSTED|out of memory|bad_alloc|allocate memory|memory allocation"
    "|failed to map segment|can't start new thread|pthread_create",
    re.IGNORECASE,
)


def without_password(text: str) -> str:
    """Mask the password in any URL in the text, whether before its host or in its query."""
    text = re.sub(r"(://?[^/:\s]*):.*@", r"\1:***@", text)
    return re.sub(r"(?i)((?:pas|pw|token|key|auth|secret)\w*=)[^&\s]+", r"\1***", text)


class EdgeCnnError(Exception):
    """The base of edgecnn's errors. The command line exits with its `exit_code`."""

    exit_code = 3

    def __init__(self, message: str, result: object = None) -> None:
        super().__init__(message)
        self.result = result  # what was measured before the failure, if anything


class GateError(EdgeCnnError):
    """A result missed its accuracy or budget. `result` holds what was measured."""

    exit_code = 1


class InputError(EdgeCnnError):
    """A file, folder or option is wrong."""

    exit_code = 2


class MachineError(EdgeCnnError):
    """This machine or the device failed: a missing package, a full disk, a lost connection."""

    exit_code = 3


def is_closed_pipe(error: OSError) -> bool:
    """Tell whether a write failed because its reader has gone. Windows reports that as EINVAL."""
    return error.errno in (errno.EPIPE, errno.EINVAL)


def is_out_of_memory(error: Exception) -> bool:
    """Tell whether Python, TensorFlow, PyTorch, JAX or a C library ran out of memory."""
    by_type = type(error).__name__ in ("ResourceExhaustedError", "OutOfMemoryError")
    by_errno = isinstance(error, OSError) and error.errno == errno.ENOMEM
    # An OSError with a number quotes a file's name, which could say anything.
    by_message = not getattr(error, "errno", None) and mentions_lack_of_memory(str(error))
    return by_type or by_errno or by_message or isinstance(error, MemoryError)


def mentions_lack_of_memory(message: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(message))


def raise_if_machine_failed(error: Exception, path: str | os.PathLike[str]) -> None:
    """Raise `MachineError` if the machine, and not the file, is why `path` could not be read.

    Call it before a file is skipped or called bad, since a good file must never be left out.
    """
    number = error.errno if isinstance(error, OSError) else None
    if is_out_of_memory(error):
        cause = "out of memory. Close other programs, or raise the memory limit"
    elif number in (errno.EMFILE, errno.ENFILE):
        cause = "too many files are open. Close other programs, or raise `ulimit -n`"
    elif number and number not in _FAULTS_OF_THE_FILE:
        cause = f"{os.strerror(number)}. Check the disk or the network share that holds it"
    else:
        return
    raise MachineError(f"Cannot read {os.fspath(path)}: {cause}.") from error


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn a failure to read `path` into an `InputError` or a `MachineError`, by its cause."""
    try:
        yield
    except OSError as error:
        raise_if_machine_failed(error, path)
        raise InputError(f"Cannot read {os.fspath(path)}: {error.strerror}.") from error
