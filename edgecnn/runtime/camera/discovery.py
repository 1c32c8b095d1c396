"""Find the cameras that are attached."""

from __future__ import annotations

from pathlib import Path

from edgecnn.runtime.machine import read_text

_VIDEO = Path("/sys/class/video4linux")


def pi_cameras() -> dict[int, str]:
    """Return the Pi cameras' sensors by number. libcamera lists USB ones too, but without RGB."""
    from picamera2 import Picamera2

    cameras = enumerate(Picamera2.global_camera_info())
    return {number: info["Model"] for number, info in cameras if "usb" not in info.get("Id", "")}


def csi_cameras(root: Path = _VIDEO) -> list[str]:
    """Return the names of a Jetson's CSI cameras."""
    names = (read_text(node / "name").strip() for node in sorted(root.glob("video*")))
    return [name for name in names if name.startswith("vi-output")]


def usb_cameras(root: Path = _VIDEO) -> list[str]:
    """Return the device path of each USB camera.

    A Pi has a dozen other video nodes, and each USB camera has a second one for its metadata.
    """
    return [
        f"/dev/{node.name}"
        for node in sorted(root.glob("video*"), key=lambda node: (len(node.name), node.name))
        if "/usb" in str((node / "device").resolve()) and read_text(node / "index").strip() == "0"
    ]
