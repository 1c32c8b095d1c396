"""Read each kind of camera as a generator of RGB frames, which releases it on closing."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from edgecnn.runtime.camera.frames import Frame
from edgecnn.runtime.errors import MachineError

_WIDTH = 640
_HEIGHT = 480
_READ_TIMEOUT_SECONDS = 4
_INSTALL = {
    # Left to itself, pip would bring a NumPy that picamera2 was not built for.
    "cv2": "`sudo apt install python3-opencv` on a board, or "
    f"`pip install opencv-python-headless numpy=={np.__version__}`",
    "picamera2": "`sudo apt install python3-picamera2`, and use a venv that sees system packages",
}
_CSI_PIPELINE = (
    "nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM){mode} ! nvvidconv ! "
    "video/x-raw, width=(int){width}, height=(int){height}, format=(string)BGRx ! "
    "videoconvert ! video/x-raw, format=(string)BGR ! appsink drop=true max-buffers=1"
)


def import_camera_library(name: str) -> Any:
    """Import cv2 or picamera2, or raise `MachineError` with the way to install it."""
    try:
        return import_module(name)
    except Exception as error:  # beside the wrong NumPy, picamera2 raises ValueError
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            raise MachineError(f"This source needs {name}. Run {_INSTALL[name]}.") from error
        raise MachineError(
            f"{name} does not load ({error}). `edgecnn device check` gives the fix."
        ) from error


def widest_mode(modes: list[dict[str, Any]]) -> dict[str, Any]:
    """Choose the smallest sensor mode with the full view. Asked for 640x480, a sensor crops."""

    def field_of_view(mode: dict[str, Any]) -> float:
        return float(mode["crop_limits"][2] * mode["crop_limits"][3])

    widest = max(map(field_of_view, modes))
    uncropped = [mode for mode in modes if field_of_view(mode) >= 0.95 * widest]
    return min(uncropped, key=lambda mode: (mode["size"][0] < _WIDTH, mode["size"][0]))


def pi_frames(number: int, note: Callable[[str], None]) -> Generator[Frame, None, None]:
    """Read a Raspberry Pi camera through picamera2."""
    camera = import_camera_library("picamera2").Picamera2(number)
    # A read that waited for ever would keep the camera from being reopened. Early versions of
    # picamera2 have no other kind.
    timeout = {"wait": _READ_TIMEOUT_SECONDS} if hasattr(camera, "cancel_all_and_flush") else {}
    try:
        mode = widest_mode(camera.sensor_modes)
        width, height = mode["size"]
        # With another shape, the picture would be cropped to it after all.
        size = (_WIDTH, 2 * round(_WIDTH * height / width / 2))
        note(f"Using the sensor's full view, {width}×{height}, scaled to {size[0]}×{size[1]}.")
        # libcamera names a format by the order in a little-endian word: these bytes are R, G, B.
        main = {"size": size, "format": "BGR888"}
        camera.configure(camera.create_video_configuration(main=main, raw={"size": mode["size"]}))
        camera.start()
        while True:
            yield Frame(camera.capture_array(**timeout))
    finally:
        if timeout:
            camera.cancel_all_and_flush()
        camera.close()


def usb_frames(device: int | str) -> Generator[Frame, None, None]:
    """Read a USB camera, by its number or its path, through OpenCV."""
    os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", str(_READ_TIMEOUT_SECONDS))
    cv2 = import_camera_library("cv2")
    capture = cv2.VideoCapture(device, cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY)
    capture.set(cv2.CAP_PROP_FRAME_WIDTH, _WIDTH)
    capture.set(cv2.CAP_PROP_FRAME_HEIGHT, _HEIGHT)
    return opencv_frames(capture)


def csi_frames(sensor: int, names: list[str]) -> Generator[Frame, None, None]:
    """Read a Jetson's CSI camera through GStreamer. `names` are those of all its sensors."""
    cv2 = import_camera_library("cv2")
    # Left to itself it takes 1920×1080, which on an IMX219 is a crop of the middle.
    is_imx219 = any("imx219" in name for name in names[sensor : sensor + 1])
    mode = ", width=(int)1640, height=(int)1232" if is_imx219 else ""
    height = _HEIGHT if is_imx219 else 360
    pipeline = _CSI_PIPELINE.format(sensor=sensor, mode=mode, width=_WIDTH, height=height)
    return opencv_frames(cv2.VideoCapture(pipeline, cv2.CAP_GSTREAMER))


def video_frames(address: str) -> Generator[Frame, None, None]:
    """Read a file or a stream. Each frame has the time that the video gives it."""
    # Their complaints quote the URL, with its password.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2 = import_camera_library("cv2")
    capture = cv2.VideoCapture(address)
    rate = capture.get(cv2.CAP_PROP_FPS)
    previous = None
    with closing(opencv_frames(capture)) as frames:
        for frame in frames:
            seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            # A raw H.264 file has no timestamps, and OpenCV may lose those of the last few frames.
            if previous is not None and not seconds > previous:
                seconds = previous + 1 / rate if rate > 0 else None
            yield replace(frame, video_time=seconds)
            previous = seconds


def opencv_frames(capture: Any) -> Generator[Frame, None, None]:
    """Read an open `cv2.VideoCapture` until it ends."""
    try:
        while True:
            arrived, frame_bgr = capture.read()
            if not arrived:
                return
            # A view, since converting a large frame takes longer than a small model does.
            yield Frame(frame_bgr[..., ::-1])
    finally:
        capture.release()
