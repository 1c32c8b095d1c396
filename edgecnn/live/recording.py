"""What is kept of a camera's frames."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, TypeAlias

from edgecnn.runtime.errors import InputError
from edgecnn.signatures import is_own_log
from edgecnn.storage import unused_path, write_bytes, writing
from edgecnn.text import file_size

logger = logging.getLogger(__name__)

FrameResult: TypeAlias = dict[str, Any]  # a line of the log


@contextmanager
def open_log(path: Path) -> Iterator[Callable[[FrameResult], None]]:
    """An earlier log is added to. Any other file is left alone."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file() and not is_own_log(path):
            raise InputError(f"{path} exists and is not a log of edgecnn's. Choose another --log.")
        stream = path.open("ab", buffering=0)
        if _ends_within_a_line(path):
            stream.write(b"\n")

    def write(sighting: FrameResult) -> None:
        with writing(path):
            stream.write(json.dumps(sighting, ensure_ascii=False).encode() + b"\n")

    with stream:
        yield write


def _ends_within_a_line(path: Path) -> bool:
    if not (path.is_file() and path.stat().st_size):
        return False
    with path.open("rb") as stream:
        stream.seek(-1, os.SEEK_END)
        return stream.read() != b"\n"


class UnsurePhotos:
    """When the folder is full, saving stops. Nothing in it is ever removed."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._bytes = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        self._full, self.saved = False, 0

    def save(self, jpeg: bytes, sighting: FrameResult) -> None:
        if self._full:
            return
        if self._bytes + len(jpeg) > self._most_bytes:
            self._full = True
            logger.warning(
                f"{self._folder} has reached {file_size(self._most_bytes)}, so no more photos are "
                "saved. Move some away, or raise --save-limit."
            )
            return
        guess = re.sub(r"\W+", "-", sighting["label"]).strip("-")[:40]
        name = f"{datetime.now():%Y%m%d-%H%M%S-%f}-{sighting['frame']}-{guess}.jpg"
        write_bytes(unused_path(self._folder / name), jpeg)
        self._bytes, self.saved = self._bytes + len(jpeg), self.saved + 1
