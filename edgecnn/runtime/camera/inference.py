"""Run a model on each frame, and notice when the scene has changed."""

from __future__ import annotations

import base64
import io
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from edgecnn.runtime.agent.jobs import caller_caught_up, send_event
from edgecnn.runtime.camera.cropping import CropClassifier
from edgecnn.runtime.camera.frames import Frame
from edgecnn.runtime.camera.smoothing import DEFAULT_SMOOTH, Smoother
from edgecnn.runtime.camera.sources import open_source
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.classifier import Classifier
from edgecnn.runtime.decoding import UnreadableImageError, read_picture
from edgecnn.runtime.detector import Detector
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.opening import open_model
from edgecnn.runtime.predictor import Predictor
from edgecnn.runtime.preprocessing import Pixels, frame_as_image

_PREVIEW_MAX_SIDE = 640
_PREVIEW_INTERVAL_SECONDS = 1 / 15
# A camera gives thirty frames of one doubtful scene each second.
_UNSURE_PHOTO_INTERVAL_SECONDS = 1.0


def run_on_frames(
    predictor: Predictor | CropClassifier,
    frames: Iterator[Frame],
    note: Callable[[str], None] = lambda _: None,
    smooth: float = DEFAULT_SMOOTH,
) -> Iterator[tuple[dict[str, Any], Frame]]:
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
        frame_result: dict[str, Any] = {
            "frame": number,
            "time": round(time.time(), 3),
            "label": prediction.label,
            "score": prediction.score,
            "unsure": prediction.unsure,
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


def report_frames(
    model: str,
    source: str,
    options: dict[str, Any],
    previews: bool,
    unsure_photos: bool,
    detector: str | None,
    smooth: float = DEFAULT_SMOOTH,
) -> None:
    """Run as the agent's `camera` job, and send each frame's result to the caller.

    `options` are for `model`, except that with a `detector`, that takes `min_score`. `previews`
    and `unsure_photos` add JPEGs for the live page and for --save-unsure.
    """
    predictor: Predictor | CropClassifier
    if detector:
        box_finder = Detector(
            detector, threads=options["threads"], min_score=options.pop("min_score")
        )
        predictor = CropClassifier(box_finder, Classifier(model, **options))
    else:
        predictor = open_model(model, **options)

    def note(text: str) -> None:
        send_event({"note": text})

    preprocessing = predictor.card.preprocessing
    next_preview = 0.0
    last_unsure = None
    caller_caught_up.set()
    with closing(open_source(source, note)) as frames:
        for frame_result, frame in run_on_frames(predictor, frames, note, smooth):
            pictures = {}
            now = time.monotonic()
            # One at a time, or on a slow link they would queue and the page would trail the scene.
            is_due = not frame.live or (now >= next_preview and caller_caught_up.is_set())
            # The page shows a frame with its scores, so never one that the vote overruled.
            if previews and not frame_result["outvoted"] and is_due:
                caller_caught_up.clear()
                pictures["preview"] = _base64_jpeg(
                    frame.image, preprocessing, _PREVIEW_MAX_SIDE, quality=70
                )
                next_preview = now + _PREVIEW_INTERVAL_SECONDS
            is_new = round(frame.seconds_since(last_unsure), 3) >= _UNSURE_PHOTO_INTERVAL_SECONDS
            if unsure_photos and frame_result["unsure"] and is_new:
                pictures["photo"] = _base64_jpeg(frame.image, preprocessing, 4096, quality=95)
                last_unsure = frame
            send_event({"frame_result": frame_result, **pictures})


def _base64_jpeg(
    image: Pixels | Path, preprocessing: Preprocessing, max_side: int, quality: int
) -> str:
    if isinstance(image, Path):
        picture = read_picture(image, max_side, bit_depth=preprocessing.bit_depth)
    else:
        picture = frame_as_image(image)
    picture.thumbnail((max_side, max_side))
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=quality)
    return base64.b64encode(stream.getvalue()).decode()
