"""A camera's logs, in JSON Lines."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from edgecnn.runtime.errors import InputError
from edgecnn.runtime.files import writing

_MAX_LINE_BYTES = 2**20
_FRAME_KEYS = {"frame", "time", "label", "score", "unsure", "ms"}
_NOTE_KEYS = {"time", "note"}
_FRAME_START = re.compile(rb'\{"frame": \d+, "time": [\d.]+, "label": ')
_LINE_STARTS = (b'{"frame": ', b'{"time": ')


class Log:
    """Appends to a log. An earlier log is added to, and any other file is refused.

    With `max_bytes`, the older half of the log is kept in NAME.1, and what is older still is lost.
    """

    def __init__(self, path: Path, max_bytes: int | None = None) -> None:
        self._path = path
        self._older = path.with_name(f"{path.name}.1")
        self._max_bytes = max_bytes
        with writing(path):
            check_log_path(path, rotates=bool(max_bytes))
            path.parent.mkdir(parents=True, exist_ok=True)
            self._stream = path.open("ab", buffering=0)
            self._is_within_a_line = _ends_within_a_line(path)

    def write(self, fields: dict[str, Any]) -> None:
        line = json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
        with writing(self._path):
            if self._max_bytes and self._stream.tell() + len(line) >= self._max_bytes // 2:
                self._path.replace(self._older)
                full, self._stream = self._stream, self._path.open("ab", buffering=0)
                full.close()
            elif self._is_within_a_line:
                line = b"\n" + line
            self._is_within_a_line = self._stream.write(line) < len(line)  # on a full disk

    def close(self) -> None:
        self._stream.close()


def check_log_path(path: Path, *, rotates: bool) -> None:
    """Refuse a log that would be added to a file of the user's, or would replace one."""
    if rotates and path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file. Choose another --log.")
    for file in (path, path.with_name(f"{path.name}.1")) if rotates else (path,):
        if file.is_file() and not _is_own_log(file):
            raise InputError(f"{file} exists and is not a log of edgecnn's. Choose another --log.")


def _is_own_log(path: Path) -> bool:
    """Tell whether a file starts and ends with lines of a camera's log, or is empty."""
    with path.open("rb") as stream:
        first = stream.readline(16 * _MAX_LINE_BYTES)
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - _MAX_LINE_BYTES))
        last = stream.read().rstrip(b"\n").rpartition(b"\n")[2]
    # A kill or a power cut can leave part of a line, or zeros.
    begun = any(start.startswith(last.rstrip(b"\0")[: len(start)]) for start in _LINE_STARTS)
    was_cut = begun and not last.endswith(b"}")
    return not first or (_is_log_line(first) and (was_cut or _is_log_line(last)))


def _is_log_line(line: bytes) -> bool:
    try:
        fields = json.loads(line)
    except ValueError:
        return bool(_FRAME_START.match(line))
    return isinstance(fields, dict) and (fields.keys() >= _FRAME_KEYS or {*fields} == _NOTE_KEYS)


def _ends_within_a_line(path: Path) -> bool:
    if not (path.is_file() and path.stat().st_size):
        return False
    with path.open("rb") as stream:
        stream.seek(-1, os.SEEK_END)
        return stream.read() != b"\n"
