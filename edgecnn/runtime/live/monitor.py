"""Take a camera's reports to its log, its folder of unsure photos and its page."""

from __future__ import annotations

import base64
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from edgecnn.runtime.camera.inference import FrameResult
from edgecnn.runtime.camera.options import CameraOptions
from edgecnn.runtime.camera.sources import is_live
from edgecnn.runtime.live.answers import answer_panel, event_text, labels_in
from edgecnn.runtime.live.log import Log
from edgecnn.runtime.live.tally import Tally
from edgecnn.runtime.live.unsure_photos import UnsurePhotos
from edgecnn.runtime.live.web import serve_live_page
from edgecnn.runtime.text import printable

_EVENTS_ON_PAGE = 100


class Monitor:
    """Keeps and shows what `options` ask for, until `stack` closes.

    `threshold` is the score under which the model is unsure.
    """

    def __init__(
        self,
        stack: ExitStack,
        options: CameraOptions,
        threshold: float,
        warn: Callable[[str], None],
        max_log_bytes: int | None = None,
    ) -> None:
        self.setup = ""  # the page's line about the model, the device and the source
        self.tally = Tally()
        self._options = options
        self._threshold = threshold
        self._events: deque[dict[str, Any]] = deque(maxlen=_EVENTS_ON_PAGE)  # the newest first
        self._log = None
        if options.log:
            self._log = Log(Path(options.log).expanduser(), max_log_bytes)
            stack.callback(self._log.close)
        self.photos = None
        if options.save_unsure:
            folder = Path(options.save_unsure).expanduser()
            self.photos = UnsurePhotos(folder, options.save_limit, warn)
        self.page = stack.enter_context(serve_live_page(options.web)) if options.web else None

    def add(self, report: dict[str, Any]) -> None:
        """Take in one frame's result, with its pictures."""
        frame = report["frame_result"]
        if "file" in frame:
            frame["file"] = printable(frame["file"])
        if self.page and not is_live(self._options.source):
            self.tally.wait_until_due(frame)
        self.tally.add(frame)
        if self.page:
            self._show(frame, report)
        if self._log:
            self._log.write(frame)
        if self.photos and "photo" in report:
            self.photos.save(base64.b64decode(report["photo"]), frame)

    def _show(self, frame: FrameResult, report: dict[str, Any]) -> None:
        assert self.page
        on = self._options.actions.on
        is_alarm = any(label in on for label in labels_in(frame))
        if "event" in frame:
            event = {"frame": frame["frame"], "time": frame["time"], "text": event_text(frame)}
            self._events.appendleft({**event, "alarm": is_alarm})
            self.page.add_thumbnail(frame["frame"], base64.b64decode(report["thumbnail"]))
        if "preview" in report:
            counts = {**dict.fromkeys(on, 0), **dict(self.tally.appearances.most_common())}
            state = {
                "preview": report["preview"],
                "fps": self.tally.fps,
                "setup": self.setup,
                "alarm": is_alarm,
                "counts": [(label, count, label in on) for label, count in counts.items()],
                "events": list(self._events),
            }
            self.page.show({**frame, **answer_panel(frame, self._threshold), **state})
