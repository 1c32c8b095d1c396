"""edgecnn fetch: bring home the frames that a board's service was unsure of, to be labelled."""

import base64
import io
import logging
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from edgecnn.data.readers.listing import walk_files
from edgecnn.devices.connection import connect
from edgecnn.devices.saved import find_device
from edgecnn.devices.software import require_software
from edgecnn.progress import working
from edgecnn.results import short_repr
from edgecnn.runtime.decoding import UnreadableImageError, read_picture
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.live.pictures import RepeatFilter
from edgecnn.storage import unused_path, write_bytes

logger = logging.getLogger(__name__)

DEFAULT_FOLDER = Path("fetched")

# A path separator, a control character, or a dot that would hide the folder or leave it.
_UNSAFE_IN_A_NAME = re.compile(r"[/\\\x00-\x1f]|^\.")


@dataclass(frozen=True)
class FetchResult:
    """What arrived from a board."""

    device: str
    folder: Path
    photos: dict[str, int]  # that are new in the folder, by the guessed class
    reasons: dict[str, int]  # the same photos, by why the model was unsure
    repeats: int  # of a photo that the folder has, and so left out

    def __fspath__(self) -> str:
        """Return the folder, so that this result can be passed on as a path."""
        return str(self.folder)

    def __repr__(self) -> str:
        return short_repr(self, folder=self.folder, photos=self.photos, repeats=self.repeats)


def fetch(device: str, out: str | Path | None = None) -> FetchResult:
    """Move the service's unsure photos into a folder for each guessed class, without repeats.

    They are removed from the board only once all are on this machine's disk.
    """
    board = find_device(device)
    folder = Path(out or DEFAULT_FOLDER)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    repeats = _filter_with_photos_in(folder)
    received: list[str] = []
    labels = Counter[str]()
    reasons = Counter[str]()

    def receive(photo: dict[str, Any]) -> None:
        jpeg = base64.b64decode(photo["jpeg"])
        reason = photo["reason"] or "unsure"
        try:
            picture = Image.open(io.BytesIO(jpeg)).convert("RGB")
        except OSError:
            logger.warning(f"Leaving {photo['name']} on {board.name}, since it is damaged.")
            return
        if repeats.is_new(picture):
            name = _as_file_name(f"{reason}-{photo['name']}")
            write_bytes(unused_path(folder / _as_file_name(photo["label"]) / name), jpeg)
            labels[photo["label"]] += 1
            reasons[reason] += 1
        received.append(photo["name"])

    with connect(board) as connection, working(f"Fetching from {board.name}"):
        require_software(connection, pillow=True, warn_if_busy=False)
        connection.run("send_photos", receive)
        connection.run("remove_photos", names=received)
    for label in labels:
        if _as_file_name(label) != label:
            logger.warning(
                f"{label!r} cannot name a folder, so its photos are in {_as_file_name(label)}. "
                "To train on them, list them in a CSV with their labels."
            )
    return FetchResult(
        device=board.name,
        folder=folder,
        photos=dict(labels.most_common()),
        reasons=dict(reasons.most_common()),
        repeats=len(received) - labels.total(),
    )


def _filter_with_photos_in(folder: Path) -> RepeatFilter:
    """Remember the photos of earlier fetches, whichever class they have been moved to."""
    repeats = RepeatFilter()
    for path in walk_files(folder) if folder.exists() else ():
        with suppress(UnreadableImageError):
            repeats.is_new(read_picture(path, None))
    return repeats


def _as_file_name(text: str) -> str:
    escaped = _UNSAFE_IN_A_NAME.sub(lambda match: f"%{ord(match[0]):02X}", text)
    return escaped or "%20"
