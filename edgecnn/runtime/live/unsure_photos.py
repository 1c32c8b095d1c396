"""The folder of frames that a model was unsure of. Each JPEG's comment holds the model's guess."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from edgecnn.runtime.camera.inference import FrameResult
from edgecnn.runtime.decoding import UnreadableImageError, open_image
from edgecnn.runtime.files import replacing, writing
from edgecnn.runtime.text import file_size

# A full folder is measured again this often, since its photos may have been fetched.
RECOUNT_SECONDS = 30

_COMMENT_KEY = "edgecnn"


def guess_as_comment(frame: FrameResult) -> bytes:
    guess = {"label": frame["label"], "reason": frame["reason"]}
    return json.dumps({_COMMENT_KEY: guess}).encode()


def read_guess(path: Path) -> dict[str, str] | None:
    """Return a saved frame's guessed "label" and its "reason", or None for any other file."""
    with suppress(UnreadableImageError, KeyError, TypeError, ValueError), open_image(path) as image:
        return dict(json.loads(image.info["comment"])[_COMMENT_KEY])
    return None


class UnsurePhotos:
    """Saves photos while the folder is under its limit. It removes none."""

    def __init__(self, folder: Path, max_bytes: int, warn: Callable[[str], None]) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._warn = warn
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self._count_bytes()
        self._is_full = False
        self.saved = 0

    def save(self, jpeg: bytes, frame: FrameResult) -> None:
        if self._is_full and time.monotonic() >= self._next_count:
            self._count_bytes()
        if self._bytes + len(jpeg) > self._max_bytes:
            if not self._is_full:
                self._warn(
                    f"{self._folder} has reached {file_size(self._max_bytes)}, so no more photos "
                    "are saved. Move some away, or raise --save-limit."
                )
            self._is_full = True
            return
        self._is_full = False
        guess = re.sub(r"\W+", "-", frame["label"]).strip("-")[:40]
        name = f"{datetime.now():%Y%m%d-%H%M%S-%f}-{frame['frame']}-{guess}.jpg"
        with replacing(self._folder / name) as scratch:
            scratch.write_bytes(jpeg)
        self._bytes += len(jpeg)
        self.saved += 1

    def _count_bytes(self) -> None:
        self._bytes = 0
        for path in self._folder.rglob("*"):
            with suppress(FileNotFoundError):  # it has just been fetched
                self._bytes += path.stat().st_size if path.is_file() else 0
        self._next_count = time.monotonic() + RECOUNT_SECONDS
