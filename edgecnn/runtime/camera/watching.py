"""Run a model on each frame, and notice when the scene has changed."""

from __future__ import annotations

import base64
import io
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from PIL import Image

from edgecnn.runtime.camera.cropping import CropClassifier
from edgecnn.runtime.camera.live import Frame
from edgecnn.runtime.camera.sources import is_live, open_source
from edgecnn.runtime.classifier import Classifier
from edgecnn.runtime.detector import Detector
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.images import Pixels
from edgecnn.runtime.jobs import heard, send_event
from edgecnn.runtime.opening import open_model
from edgecnn.runtime.pictures import UnreadableImageError, read_picture
from edgecnn.runtime.predictor import Predictor

_WINDOW = 5
_PREVIEW_SIDE, _PREVIEW_SECONDS = 640, 1 / 15
# A camera gives thirty frames of one doubtful scene each second.
_UNSURE_SECONDS = 1.0


class Smoother:
    """The answer of most of the last few frames. One odd frame changes nothing."""

    def __init__(self) -> None:
        self._recent: deque[str | None] = deque(maxlen=_WINDOW)
        self.label: str | None = None  # None: unsure

    def changes_with(self, answer: str | None) -> bool:
        self._recent.append(answer)
        [(commonest, count)] = Counter(self._recent).most_common(1)
        changed = len(self._recent) == 1 or (commonest != self.label and count > _WINDOW / 2)
        if changed:
            self.label = commonest
        return changed


def watch(
    predictor: Predictor | CropClassifier,
    frames: Iterator[Frame],
    note: Callable[[str], None] = lambda _: None,
) -> Iterator[tuple[dict[str, Any], Frame]]:
    """For each frame, what a line of the log holds."""
    smoother, number, asked = Smoother(), 0, time.perf_counter()
    for frame in frames:
        arrived = time.perf_counter()
        try:
            prediction = predictor.predict(frame.image)
        except UnreadableImageError as error:
            note(f"Skipping {frame.name}: {error.reason}.")
            continue
        before = smoother.label
        changed = smoother.changes_with(None if prediction.unsure else prediction.label)
        whole_ms = 1000 * (time.perf_counter() - arrived)
        sighting: dict[str, Any] = {
            "frame": number,
            "time": round(time.time(), 3),
            "label": prediction.label,
            "score": prediction.score,
            "unsure": prediction.unsure,
            "smoothed": smoother.label,
            "top": prediction.top,
            "ms": {
                "capture": round(1000 * (arrived - asked), 3),
                "resize": round(predictor.resize_ms, 3),
                "inference": round(predictor.inference_ms, 3),
                "post": round(whole_ms - predictor.resize_ms - predictor.inference_ms, 3),
                "age": round(1000 * (arrived - frame.captured), 3),
            },
        }
        if prediction.objects is not None:
            sighting["objects"] = [asdict(found) for found in prediction.objects]
            sighting["size"] = prediction.size
        if frame.name:
            sighting["file"] = frame.name
        if changed:
            sighting["event"] = {"from": before, "to": smoother.label}
        yield sighting, frame
        number, asked = number + 1, time.perf_counter()
    if not number:
        raise InputError("No frame can be read from that source. Give a video, or images.")


def report_frames(
    model: str,
    source: str,
    options: dict[str, Any],
    previews: bool,
    unsure_photos: bool,
    detector: str | None,
) -> None:
    """The agent's job. `options` are the model's, but a detector takes `min_score`."""
    predictor: Predictor | CropClassifier
    if detector:
        finder = Detector(detector, threads=options["threads"], min_score=options.pop("min_score"))
        predictor = CropClassifier(finder, Classifier(model, **options))
    else:
        predictor = open_model(model, **options)

    def note(text: str) -> None:
        send_event({"note": text})

    next_preview = next_unsure = 0.0
    heard.set()
    with closing(open_source(source, note)) as frames:
        for sighting, frame in watch(predictor, frames, note):
            pictures, now = {}, time.monotonic()
            # One at a time, or on a slow link they would queue and the page would trail the scene.
            if previews and (not is_live(source) or (now >= next_preview and heard.is_set())):
                heard.clear()
                pictures["preview"] = _jpeg(frame.image, _PREVIEW_SIDE, quality=70)
                next_preview = now + _PREVIEW_SECONDS
            if unsure_photos and sighting["unsure"] and (frame.name or now >= next_unsure):
                pictures["photo"] = _jpeg(frame.image, 4096, quality=95)
                next_unsure = now + _UNSURE_SECONDS
            send_event({"sighting": sighting, **pictures})


def _jpeg(image: Pixels | Path, most_side: int, quality: int) -> str:
    picture = read_picture(image, most_side) if isinstance(image, Path) else Image.fromarray(image)
    picture.thumbnail((most_side, most_side))
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=quality)
    return base64.b64encode(stream.getvalue()).decode()
