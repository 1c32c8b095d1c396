"""Open what the user gave as --source, and yield its frames."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Generator
from importlib.util import find_spec
from pathlib import Path

from edgecnn.runtime.camera import backends, discovery
from edgecnn.runtime.camera.frames import Frame
from edgecnn.runtime.camera.live import newest_frames
from edgecnn.runtime.decoding import PHOTO_SUFFIXES
from edgecnn.runtime.errors import InputError, MachineError, without_password

AUTO = "auto"

_CAMERA = re.compile(r"(?P<kind>picamera2?|pi|usb|csi)(?::(?P<number>\d+))?|(?P<index>\d+)")
# OpenCV would open a photo as a video, and lose its bit depth, orientation and colour profile.
# Only a GIF, which may be animated, is left to it.
_STILL_SUFFIXES = {*PHOTO_SUFFIXES} - {".gif"}


def is_live(source: str) -> bool:
    """Tell a camera or a stream from a file or a folder."""
    return source == AUTO or bool(_CAMERA.fullmatch(source) or re.match(r"\w+://|/dev/", source))


def open_source(source: str, note: Callable[[str], None]) -> Generator[Frame, None, None]:
    """Open a source. A live one gives its newest frame each time, and a recording gives all."""
    if not is_live(source):
        return _open_recording(Path(source).expanduser())
    if source == AUTO:
        source = _first_camera()
        note(f"Found the camera {source}.")
    return newest_frames(without_password(source), _opener(source, note), note)


def frame_files(folder: Path) -> list[Path]:
    """List the visible files below a folder in natural order, with frame2 before frame10."""

    def order(path: Path) -> list[tuple[str, int]]:
        pairs = re.findall(r"(\D*)(\d*)", path.relative_to(folder).as_posix())
        return [(text, int(number or -1)) for text, number in pairs]

    def is_hidden(path: Path) -> bool:
        return any(part.startswith(".") for part in path.relative_to(folder).parts)

    files = [path for path in folder.rglob("*") if not is_hidden(path) and path.is_file()]
    return sorted(files, key=lambda path: (order(path), path))


def _opener(source: str, note: Callable[[str], None]) -> Callable[[], Generator[Frame, None, None]]:
    """Return a function that opens a live source, and can open it again after a stall."""
    if "://" in source:
        return lambda: backends.video_frames(source)
    match = _CAMERA.fullmatch(source)
    if not match:  # a path in /dev
        return lambda: backends.usb_frames(source)
    kind = match["kind"] or "usb"
    number = int(match["number"] or match["index"] or 0)
    if kind == "csi":
        return lambda: backends.csi_frames(number, discovery.csi_cameras())
    if kind != "usb":
        return lambda: backends.pi_frames(number, note)
    # usb:N counts only USB cameras, while a bare N is OpenCV's index.
    attached = discovery.usb_cameras() if match["kind"] else []
    device: int | str = attached[number] if number < len(attached) else number
    return lambda: backends.usb_frames(device)


def _first_camera() -> str:
    if find_spec("picamera2") and backends.import_camera_library("picamera2"):
        for number in discovery.pi_cameras():
            return f"picamera:{number}"
    if discovery.csi_cameras():
        return "csi"
    if discovery.usb_cameras() or sys.platform != "linux":
        return "usb"
    raise MachineError(
        "No camera was found. `edgecnn device check` says what one needs; or give a stream, a "
        "video or a folder of images as --source."
    )


def _open_recording(path: Path) -> Generator[Frame, None, None]:
    if not path.exists():
        raise InputError(
            f"{without_password(str(path))} does not exist. As --source, give picamera, usb, csi, "
            "/dev/videoN, a URL, a video or a folder of images."
        )
    if path.is_dir():
        return _photo_frames(frame_files(path), path)
    if path.suffix.lower() in _STILL_SUFFIXES:
        return _photo_frames([path], path.parent)
    return backends.video_frames(str(path))


def _photo_frames(paths: list[Path], folder: Path) -> Generator[Frame, None, None]:
    # Left undecoded, so that the model gets the very pixels that `predict` would give it.
    for path in paths:
        yield Frame(path, name=path.relative_to(folder).as_posix())
