"""Write files safely, with the standard library alone."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgecnn.runtime.errors import MachineError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an error from the disk into a `MachineError` that names the path."""
    try:
        yield
    except OSError as error:
        raise MachineError(
            f"Cannot write {path}: {os.strerror(error.errno) if error.errno else error}. "
            "Free some space or choose another folder, then try again."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    scratch = path.with_name(f".{os.urandom(4).hex()}.partial{path.suffix}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as stream:
                os.fsync(stream.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
