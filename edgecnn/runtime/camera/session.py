"""The device's end of a camera: run the model, carry out the actions, and report each frame.

`edgecnn camera` sends the reports to the workstation, and the deployed service keeps them on the
board. Either way they go to a `Monitor`.
"""

from __future__ import annotations

import base64
import itertools
import os
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from edgecnn.runtime.actions.delivery import DeliveryCounts
from edgecnn.runtime.actions.dispatch import Dispatcher
from edgecnn.runtime.agent.jobs import caller_caught_up, send_event
from edgecnn.runtime.camera.cropping import FramePredictor, open_models
from edgecnn.runtime.camera.frames import Frame
from edgecnn.runtime.camera.inference import FrameResult, run_on_frames
from edgecnn.runtime.camera.options import CameraOptions
from edgecnn.runtime.camera.sources import open_source
from edgecnn.runtime.live.pictures import RepeatFilter, as_jpeg, picture_of
from edgecnn.runtime.live.unsure_photos import guess_as_comment

_PREVIEW_SIDE = 640
_THUMBNAIL_SIDE = 96
_PHOTO_SIDE = 4096
_PREVIEW_INTERVAL_SECONDS = 1 / 15
# A camera gives thirty frames of one doubtful scene each second.
_UNSURE_PHOTO_INTERVAL_SECONDS = 1.0
_RECENT_UNSURE_PHOTOS = 100
# For the events that are still queued, when the source has ended and when the camera is stopped.
_SECONDS_TO_FINISH = 30
_SECONDS_TO_STOP = 1.5


def run_camera(
    predictor: FramePredictor,
    options: CameraOptions,
    report: Callable[[dict[str, Any]], None],
    *,
    folder: str,
    frame_limit: int | None = None,
    viewer_caught_up: threading.Event | None = None,
) -> list[DeliveryCounts]:
    """Run until the source ends, and return what became of the events. Commands run in `folder`.

    A report has a "note", or a "frame_result" with any pictures that `options` call for.
    """

    def note(text: str) -> None:
        report({"note": text})

    pictures = _Pictures(options, predictor.card.preprocessing.bit_depth, viewer_caught_up)
    dispatcher = Dispatcher(options.actions, folder)
    seconds_to_wait = _SECONDS_TO_STOP
    try:
        with closing(open_source(options.source, note)) as frames:
            results = run_on_frames(predictor, frames, note, options.smooth)
            for result, frame in itertools.islice(results, frame_limit):
                dispatcher.handle(result)
                report({"frame_result": result, **pictures.of(result, frame)})
                for text in dispatcher.take_notes():
                    note(text)
        seconds_to_wait = _SECONDS_TO_FINISH
    finally:
        deliveries = dispatcher.close(seconds_to_wait)
        for text in (*dispatcher.take_notes(), *map(str, deliveries)):
            note(text)
    return deliveries


def camera_job(
    model: str,
    detector: str | None,
    model_options: dict[str, Any],
    options: dict[str, Any],
    folder: str | None = None,
    frame_limit: int | None = None,
) -> list[dict[str, Any]]:
    """Run as the agent's `camera` job, and send each report to the caller."""
    camera_options = CameraOptions.from_json(options)
    caller_caught_up.set()
    deliveries = run_camera(
        open_models(model, detector, min_score=camera_options.min_score, **model_options),
        camera_options,
        send_event,
        folder=folder or os.fspath(Path.home()),
        frame_limit=frame_limit,
        viewer_caught_up=caller_caught_up,
    )
    return [asdict(counts) for counts in deliveries]


@dataclass
class _Pictures:
    """Encodes those pictures of a frame that are wanted, as JPEGs in base64."""

    options: CameraOptions
    bit_depth: int | None
    viewer_caught_up: threading.Event | None
    _next_preview: float = 0
    _last_unsure: Frame | None = None
    _repeats: RepeatFilter = field(default_factory=lambda: RepeatFilter(_RECENT_UNSURE_PHOTOS))

    def of(self, result: FrameResult, frame: Frame) -> dict[str, str]:
        jpegs = {}
        # The page shows a frame with its scores, so never one that the vote overruled.
        if self.options.web and not result["outvoted"] and self._takes_preview(frame):
            jpegs["preview"] = as_jpeg(picture_of(frame.image, _PREVIEW_SIDE, self.bit_depth), 70)
        if self.options.web and "event" in result:
            thumbnail = picture_of(frame.image, _THUMBNAIL_SIDE, self.bit_depth)
            jpegs["thumbnail"] = as_jpeg(thumbnail, 70)
        is_due = round(frame.seconds_since(self._last_unsure), 3) >= _UNSURE_PHOTO_INTERVAL_SECONDS
        if self.options.save_unsure and result["unsure"] and is_due:
            self._last_unsure = frame
            photo = picture_of(frame.image, _PHOTO_SIDE, self.bit_depth)
            # A scene that stays still overnight would otherwise fill the folder.
            if not frame.live or self._repeats.is_new(photo):
                jpegs["photo"] = as_jpeg(photo, 95, guess_as_comment(result))
        return {name: base64.b64encode(jpeg).decode() for name, jpeg in jpegs.items()}

    def _takes_preview(self, frame: Frame) -> bool:
        """One at a time, or on a slow link they would queue and the page would trail the scene."""
        now = time.monotonic()
        viewer = self.viewer_caught_up
        if frame.live and (now < self._next_preview or (viewer and not viewer.is_set())):
            return False
        if viewer:
            viewer.clear()
        self._next_preview = now + _PREVIEW_INTERVAL_SECONDS
        return True
