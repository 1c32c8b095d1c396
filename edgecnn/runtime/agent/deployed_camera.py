"""Run a deployed release on the camera, with no workstation attached."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from edgecnn.runtime.agent.environment import HOME
from edgecnn.runtime.agent.selftest import DETECTOR_FILE, MODEL_FILE, read_release
from edgecnn.runtime.agent.service import EVENTS_FILE, announce_ready
from edgecnn.runtime.camera.cropping import open_models
from edgecnn.runtime.camera.options import CameraOptions
from edgecnn.runtime.camera.session import run_camera
from edgecnn.runtime.errors import EdgeCnnError, MachineError, without_password
from edgecnn.runtime.live.log import Log
from edgecnn.runtime.live.monitor import Monitor

MAX_LOG_BYTES = 20 * 10**6

_SECONDS_BETWEEN_COMPLAINTS = 600


def run_release(release: Path, options: CameraOptions, *, is_service: bool) -> None:
    """Print a JSON line for each event. The service also keeps those, and any notes, on disk."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that the camera is released
    on_disk = _Disk()
    with ExitStack() as stack:
        events = Log(Path.home() / HOME / EVENTS_FILE, MAX_LOG_BYTES) if is_service else None
        if events:
            stack.callback(events.close)

        def note(text: str) -> None:
            print(text, file=sys.stderr, flush=True)
            if events:
                on_disk.attempt(events.write, {"time": round(time.time(), 3), "note": text})

        def handle(report: dict[str, Any]) -> None:
            if "note" in report:
                return note(report["note"])
            frame = report["frame_result"]
            on_disk.attempt(monitor.add, report)
            if frame["frame"] == 0:
                announce_ready()
            if "event" in frame:
                print(json.dumps(frame), flush=True)
                if events:
                    on_disk.attempt(events.write, frame)
            return None

        try:
            details = read_release(release)
            detector = release / DETECTOR_FILE
            predictor = open_models(
                release / MODEL_FILE,
                detector if detector.exists() else None,
                threads=details["threads"],
                min_score=options.min_score,
            )
            monitor = Monitor(stack, options, predictor.min_score, note, MAX_LOG_BYTES)
            monitor.setup = f"{details['name']}, source {without_password(options.source)}"
            if is_service:
                note(f"Running {monitor.setup}.")
            run_camera(predictor, options, handle, folder=os.fspath(Path.cwd()))
        except EdgeCnnError as error:
            if events:  # the journal has it too, but only until the next reboot
                on_disk.attempt(events.write, {"time": round(time.time(), 3), "note": str(error)})
            raise


class _Disk:
    """Lets the camera and its actions go on when the disk is full or has become read-only."""

    def __init__(self) -> None:
        self._next_complaint = 0.0

    def attempt(self, write: Callable[[dict[str, Any]], None], fields: dict[str, Any]) -> None:
        try:
            write(fields)
        except MachineError as error:
            if time.monotonic() >= self._next_complaint:
                print(error, file=sys.stderr, flush=True)
                self._next_complaint = time.monotonic() + _SECONDS_BETWEEN_COMPLAINTS
