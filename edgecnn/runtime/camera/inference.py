"""Run a model on each frame, and notice when the scene has changed."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any, Dict

from edgecnn.runtime.camera.cropping import FramePredictor
from edgecnn.runtime.camera.frames import Frame
from edgecnn.runtime.camera.smoothing import DEFAULT_SMOOTH, Smoother
from edgecnn.runtime.decoding import UnreadableImageError
from edgecnn.runtime.errors import InputError

FrameResult = Dict[str, Any]  # a line of the log


def run_on_frames(
    predictor: FramePredictor,
    frames: Iterator[Frame],
    note: Callable[[str], None] = lambda _: None,
    smooth: float = DEFAULT_SMOOTH,
) -> Iterator[tuple[FrameResult, Frame]]:
    """Run the model on each frame. Yield the result, which is a line of the log, and the frame.

    The first frame, each separate photo and each change of the smoothed answer is an event. An
    event's frame always gives that answer itself. A frame that gives another is marked outvoted.
    """
    smoother = Smoother(smooth)
    smoothed_label = None
    previous = None
    number = 0
    requested = time.perf_counter()
    for frame in frames:
        arrived = time.perf_counter()
        try:
            prediction = predictor.predict(frame.image)
        except UnreadableImageError as error:
            note(f"Skipping {frame.name}: {error.reason}.")
            continue
        label = None if prediction.unsure else prediction.label
        # A defect that comes into view must count, even beside a box with a higher score.
        classes = frozenset(box.label for box in prediction.objects or () if not box.unsure)
        changed = smoother.changes_with((label, classes), frame.seconds_since(previous))
        event = None
        if changed or frame.name:
            event = {"from": smoothed_label, "to": label}
            smoothed_label = label
        total_ms = 1000 * (time.perf_counter() - arrived)
        frame_result: FrameResult = {
            "frame": number,
            "time": round(time.time(), 3),
            "label": prediction.label,
            "score": prediction.score,
            "unsure": prediction.unsure,
            "reason": prediction.reason,
            "smoothed": smoothed_label,
            "outvoted": smoother.answer != (label, classes),
            "top": prediction.top,
            "ms": {
                "capture": round(1000 * (arrived - requested), 3),
                "resize": round(predictor.resize_ms, 3),
                "inference": round(predictor.inference_ms, 3),
                "post": round(total_ms - predictor.resize_ms - predictor.inference_ms, 3),
                "age": round(1000 * (arrived - frame.captured), 3),
            },
        }
        if prediction.objects is not None:
            frame_result["objects"] = [asdict(detected) for detected in prediction.objects]
            frame_result["size"] = prediction.size
        if frame.name:
            frame_result["file"] = frame.name
        if frame.video_time is not None and not frame.live:
            frame_result["video_time"] = round(frame.video_time, 3)
        if event:
            frame_result["event"] = event
        yield frame_result, frame
        previous = frame
        number += 1
        requested = time.perf_counter()
    if not number:
        raise InputError("No frame can be read from that source. Give a video, or images.")
