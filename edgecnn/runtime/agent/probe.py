"""Find out what works on this device, by trying it. Uses the standard library alone."""

from __future__ import annotations

import os
import platform
import re
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from edgecnn.runtime.agent import service
from edgecnn.runtime.agent.readings import jetson_power_mode
from edgecnn.runtime.agent.sensors import monitoring, tool_output
from edgecnn.runtime.agent.tensorrt import find_trtexec
from edgecnn.runtime.errors import EdgeCnnError
from edgecnn.runtime.machine import read_text

# JetPack's Ubuntu has older ones of both.
_OLDEST = {"numpy": (1, 23, 2), "PIL": (9, 4)}


def probe(model: str) -> dict[str, Any]:
    """Report whether NumPy, Pillow and the interpreter work.

    `model` is a tiny int8 file, since an interpreter can import and still fail on its first model.
    """
    numpy = _try_import("numpy")
    pillow = _try_import("PIL")
    interpreter: dict[str, Any] = {"version": None, "error": None}
    delegate = None
    if numpy["version"] and not numpy["error"]:
        from edgecnn.runtime.interpreter import TfliteModel, find_interpreter

        try:
            interpreter["version"] = find_interpreter()[1]
            loaded = TfliteModel(model)
            loaded.invoke()
            delegate = loaded.delegate
        except Exception as error:
            if error.__cause__ or not isinstance(error, EdgeCnnError):
                interpreter["error"] = _first_line(error.__cause__ or error)
    return {
        "numpy": numpy,
        "pillow": pillow,
        "interpreter": interpreter,
        "delegate": delegate,
        "libc": platform.libc_ver()[1],
        "busy": service.is_running(),
    }


def inspect() -> dict[str, Any]:
    """Report the cameras, sensors and power settings, which only `device check` needs."""
    from edgecnn.runtime.camera.discovery import csi_cameras, usb_cameras

    picamera2 = _try_import("picamera2")
    opencv = _try_import("cv2")
    pi_cameras = []
    gstreamer = False
    if picamera2["version"]:
        from edgecnn.runtime.camera.discovery import pi_cameras as find_pi_cameras

        pi_cameras = list(find_pi_cameras().values())
    if opencv["version"]:
        gstreamer = bool(re.search(r"GStreamer:\s+YES", import_module("cv2").getBuildInformation()))
    with monitoring() as readings:
        pass  # it takes a reading on entry, and one on exit
    governor = read_text(Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")).strip()
    trtexec = find_trtexec()
    return {
        "picamera2": picamera2,
        "opencv": opencv,
        "gstreamer": gstreamer,
        "pi_cameras": pi_cameras,
        "csi_cameras": csi_cameras(),
        "usb_cameras": {path: os.access(path, os.R_OK | os.W_OK) for path in usb_cameras()},
        "governor": governor or None,
        "reading": asdict(readings[-1]),
        "vcgencmd": tool_output("vcgencmd", "get_throttled"),
        "power_mode": jetson_power_mode(tool_output("nvpmodel", "-q")),
        "has_maxn": bool(re.search(r"NAME=MAXN", read_text(Path("/etc/nvpmodel.conf")))),
        "tensorrt": trtexec and trtexec[1],
    }


def _try_import(name: str) -> dict[str, Any]:
    """Return a package's version, and why it is of no use if it is installed but broken or old."""
    try:
        version = getattr(import_module(name), "__version__", "installed")
    except Exception as error:  # beside the wrong NumPy, picamera2 raises ValueError
        absent = isinstance(error, ModuleNotFoundError) and error.name == name
        return {"version": None, "error": None if absent else _first_line(error)}
    oldest = _OLDEST.get(name, ())
    too_old = tuple(map(int, re.findall(r"\d+", version))) < oldest
    return {
        "version": version,
        "error": f"{version} is older than {'.'.join(map(str, oldest))}" if too_old else None,
    }


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
