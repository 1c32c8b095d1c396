"""Count a camera's frames, their answers, its events and its frame rate."""

from __future__ import annotations

import math
import time
from collections import Counter, deque

from edgecnn.runtime.camera.inference import FrameResult
from edgecnn.runtime.live.answers import labels_in, new_labels_in

# A recording would be over before anyone could watch it. The page plays a video at its own speed,
# and shows a photo, or a frame of a time-lapse, for this long.
_PHOTO_SECONDS = 0.2


class Tally:
    """The totals so far."""

    def __init__(self) -> None:
        self.frames = 0
        self.events = 0
        self.outvoted = 0
        self.labels: Counter[str] = Counter()  # of the frames that were not unsure
        self.objects: Counter[str] | None = None
        self.appearances: Counter[str] = Counter()  # how often each answer has come into view
        self._in_view: list[str] = []
        self._arrivals: deque[float] = deque(maxlen=60)
        self._video_time = 0.0

    @property
    def fps(self) -> float | None:
        """The frame rate over the latest frames, or None until two have come."""
        seconds = self._arrivals[-1] - self._arrivals[0] if self._arrivals else 0
        return (len(self._arrivals) - 1) / seconds if seconds else None

    def add(self, frame: FrameResult) -> None:
        self.frames += 1
        self._arrivals.append(time.perf_counter())
        self._video_time = frame.get("video_time", 0.0)
        self.outvoted += frame["outvoted"]
        if "event" in frame:
            self.events += 1
            self.appearances.update(new_labels_in(frame, self._in_view))
            self._in_view = labels_in(frame)
        if not frame["unsure"]:
            self.labels[frame["label"]] += 1
        if "objects" in frame:
            seen = Counter(box["label"] for box in frame["objects"] if not box["unsure"])
            self.objects = seen + (self.objects or Counter())

    def wait_until_due(self, frame: FrameResult) -> None:
        """Wait until the frame before this one has been on the page for long enough."""
        seconds = min(frame.get("video_time", math.inf) - self._video_time, _PHOTO_SECONDS)
        if self._arrivals:
            time.sleep(max(0, self._arrivals[-1] + seconds - time.perf_counter()))
