"""From what the user typed as --source to its frames."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Generator
from importlib.util import find_spec
from pathlib import Path

from edgecnn.runtime.camera import backends, discovery
from edgecnn.runtime.camera.frames import Frame
from edgecnn.runtime.camera.live import newest_frames
from edgecnn.runtime.errors import InputError, MachineError, without_password
from edgecnn.runtime.pictures import PHOTO_SUFFIXES

AUTO = "auto"

_CAMERA = re.compile(r"(picamera2?|pi|usb|csi)(?::(\d+))?|(\d+)")
# OpenCV would open one as a video, and lose its bit depth, orientation and colour profile.
# A GIF may be animated, so it is played as one.
_STILL_SUFFIXES = {*PHOTO_SUFFIXES} - {".gif"}


def is_live(source: str) -> bool:
    return source == AUTO or bool(_CAMERA.fullmatch(source) or re.match(r"\w+://|/dev/", source))


def open_source(source: str, note: Callable[[str], None]) -> Generator[Frame, None, None]:
    """A live source gives its newest frame each time. A file or folder gives them all."""
    if not is_live(source):
        return _recorded(Path(source).expanduser())
    if source == AUTO:
        source = _first_camera()
        note(f"Found the camera {source}.")
    name, match = without_password(source), _CAMERA.fullmatch(source)
    if "://" in source:
        return newest_frames(name, lambda: backends.video_frames(source), note)
    if not match:
        return newest_frames(name, lambda: backends.usb_frames(source), note)
    kind, number = match[1] or "usb", int(match[2] or match[3] or 0)
    if kind == "csi":
        return newest_frames(
            name, lambda: backends.csi_frames(number, discovery.csi_cameras()), note
        )
    if kind != "usb":
        return newest_frames(name, lambda: backends.pi_frames(number, note), note)
    attached = discovery.usb_cameras() if match[1] else []
    device: int | str = attached[number] if number < len(attached) else number
    return newest_frames(name, lambda: backends.usb_frames(device), note)


def frame_files(folder: Path) -> list[Path]:
    """In the order that a person would put them: frame2 before frame10."""

    def order(path: Path) -> list[tuple[str, int]]:
        pairs = re.findall(r"(\D*)(\d*)", path.relative_to(folder).as_posix())
        return [(text, int(number or -1)) for text, number in pairs]

    visible = (p for p in folder.rglob("*") if "/." not in f"/{p.relative_to(folder).as_posix()}")
    return sorted((path for path in visible if path.is_file()), key=lambda p: (order(p), p))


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


def _recorded(path: Path) -> Generator[Frame, None, None]:
    if not path.exists():
        raise InputError(
            f"{without_password(str(path))} does not exist. As --source, give picamera, usb, csi, "
            "/dev/videoN, a URL, a video or a folder of images."
        )
    if path.is_dir():
        return _images(frame_files(path), path)
    if path.suffix.lower() in _STILL_SUFFIXES:
        return _images([path], path.parent)
    return backends.video_frames(str(path))


def _images(paths: list[Path], folder: Path) -> Generator[Frame, None, None]:
    # Left undecoded, so that the model gets the very pixels that `predict` would give it.
    for path in paths:
        yield Frame(path, name=path.relative_to(folder).as_posix())
