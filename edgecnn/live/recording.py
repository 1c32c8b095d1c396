"""Keep a camera's results in a log, and its unsure frames as photos."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, TypeAlias

from edgecnn.file_marks import is_own_log
from edgecnn.runtime.errors import InputError
from edgecnn.storage import unused_path, write_bytes, writing
from edgecnn.text import file_size

logger = logging.getLogger(__name__)

FrameResult: TypeAlias = dict[str, Any]  # a line of the log, from `run_on_frames`


@contextmanager
def open_log(path: Path) -> Iterator[Callable[[FrameResult], None]]:
    """Yield a function that appends a frame's result to a JSON Lines log.

    An earlier log is added to, and any other file is refused.
    """
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file() and not is_own_log(path):
            raise InputError(f"{path} exists and is not a log of edgecnn's. Choose another --log.")
        stream = path.open("ab", buffering=0)
        if _ends_within_a_line(path):
            stream.write(b"\n")

    def write(frame: FrameResult) -> None:
        with writing(path):
            stream.write(json.dumps(frame, ensure_ascii=False).encode() + b"\n")

    with stream:
        yield write


def _ends_within_a_line(path: Path) -> bool:
    if not (path.is_file() and path.stat().st_size):
        return False
    with path.open("rb") as stream:
        stream.seek(-1, os.SEEK_END)
        return stream.read() != b"\n"


class UnsurePhotos:
    """Saves the frames that the model abstained on, until the folder is full. It removes none."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._bytes = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        self._full = False
        self.saved = 0

    def save(self, jpeg: bytes, frame: FrameResult) -> None:
        if self._full:
            return
        if self._bytes + len(jpeg) > self._max_bytes:
            self._full = True
            logger.warning(
                f"{self._folder} has reached {file_size(self._max_bytes)}, so no more photos are "
                "saved. Move some away, or raise --save-limit."
            )
            return
        guess = re.sub(r"\W+", "-", frame["label"]).strip("-")[:40]
        name = f"{datetime.now():%Y%m%d-%H%M%S-%f}-{frame['frame']}-{guess}.jpg"
        write_bytes(unused_path(self._folder / name), jpeg)
        self._bytes += len(jpeg)
        self.saved += 1
