"""Atomic writes that lose no file of the user's, and dataclasses to and from JSON files."""

import hashlib
import itertools
import json
import logging
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from pydantic import TypeAdapter, ValidationError

from edgecnn.locking import check_still_locked
from edgecnn.runtime import files
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.files import writing

logger = logging.getLogger(__name__)

Record = TypeVar("Record")

_SCRATCH_NAME = re.compile(r"\.[0-9a-f]{8}\.partial(\.\w+)?")


@dataclass(frozen=True)
class _Versioned:
    format: int


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path`, unless its run's lock has been lost."""
    with writing(path):
        check_still_locked(path)
    with files.replacing(path) as scratch:
        yield scratch


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes `folder` only if the block succeeds."""
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            staged = Path(scratch, folder.name)
            staged.mkdir()
            yield staged
            if not folder.is_dir():  # another process may have been quicker
                staged.rename(folder)


def is_scratch(path: Path) -> bool:
    """Tell whether this is a file that `replacing` left when its process was killed."""
    return bool(_SCRATCH_NAME.fullmatch(path.name))


def unused_path(path: Path) -> Path:
    """Return `path` if nothing is there, or else NAME.kept.SUFFIX, numbered if need be."""
    tags = itertools.chain(["", ".kept"], (f".kept-{number}" for number in itertools.count(2)))
    paths = (path.with_name(f"{path.stem}{tag}{path.suffix}") for tag in tags)
    return next(candidate for candidate in paths if not os.path.lexists(candidate))


def set_aside(path: Path) -> None:
    """Rename whatever is at `path`, to make way without losing it."""
    kept = unused_path(path)
    if kept == path:
        return
    with writing(path):
        check_still_locked(path)
        path.rename(kept)
    logger.warning(f"edgecnn cannot show that it wrote {path}, so that is kept as {kept.name}.")


def refuse_overwriting(path: Path, remedy: str) -> NoReturn:
    """Raise the error for a user's file that is in the way."""
    raise InputError(f"{path} exists, and is not as edgecnn wrote it. {remedy}")


def remove_files(paths: Iterable[Path], below: Path) -> None:
    """Delete these files in order, and then the subfolders of `below` that this has emptied."""
    folders = set()
    with writing(below):
        check_still_locked(below)
        for path in paths:
            path.unlink(missing_ok=True)
            folders.add(path.parent)
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):  # something else is in it
            while folder != below:
                folder.rmdir()
                folder = folder.parent


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically."""
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def to_json(record: object) -> Any:
    """Convert a dataclass to plain JSON values."""
    return TypeAdapter(type(record)).dump_python(record, mode="json")


def write_record(path: Path, record: object) -> None:
    """Write a dataclass as a JSON file, atomically."""
    write_bytes(path, json.dumps(to_json(record), indent=1, ensure_ascii=False).encode())


def read_record(path: Path, kind: type[Record], newest_format: int | None = None) -> Record:
    """Read and validate a JSON file as a dataclass.

    With `newest_format`, a file whose "format" number is higher is refused.
    """
    try:
        content = path.read_bytes()
        if newest_format and TypeAdapter(_Versioned).validate_json(content).format > newest_format:
            raise InputError(f"{path} was written by a newer edgecnn. Upgrade edgecnn to open it.")
        return TypeAdapter(kind).validate_json(content)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"{path} is damaged ({'.'.join(map(str, problem['loc'])) or 'JSON'}: "
            f"{problem['msg']}). Restore it from a copy."
        ) from error


def record_or_none(path: Path, kind: type[Record]) -> Record | None:
    """Read a record, or return None if the file is missing, damaged or something else."""
    try:
        return read_record(path, kind) if path.is_file() else None
    except InputError:
        return None


def file_stamp(status: os.stat_result) -> str:
    """Return text that changes whenever a file does, even if its old date is put back."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def file_sha256(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb", buffering=0) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
