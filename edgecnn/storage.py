"""Atomic writes, and dataclasses to and from JSON files."""

import hashlib
import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from edgecnn.runtime.errors import InputError, MachineError

Record = TypeVar("Record")


@dataclass(frozen=True)
class _Versioned:
    format: int


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file in an error from the disk."""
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
    scratch = path.with_name(f".{secrets.token_hex(4)}.partial{path.suffix}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as stream:
                os.fsync(stream.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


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


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def to_json(record: object) -> Any:
    return TypeAdapter(type(record)).dump_python(record, mode="json")


def write_record(path: Path, record: object) -> None:
    write_bytes(path, json.dumps(to_json(record), indent=1, ensure_ascii=False).encode())


def read_record(path: Path, kind: type[Record], newest_format: int | None = None) -> Record:
    """With `newest_format`, the file's own "format" number must not be past it."""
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


def file_sha256(path: Path) -> str:
    with path.open("rb", buffering=0) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
