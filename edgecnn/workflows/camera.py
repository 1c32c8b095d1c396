"""edgecnn camera"""

import base64
import logging
import math
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgecnn.data.readers.label_files import read_labels_file
from edgecnn.devices.connection import Connection, connect
from edgecnn.devices.saved import LOCAL, find_device
from edgecnn.devices.software import require_software
from edgecnn.live.answers import answer_panel, event_text
from edgecnn.live.recording import FrameResult, UnsurePhotos, open_log
from edgecnn.live.web import LOOPBACK, serve_live_page
from edgecnn.progress import working
from edgecnn.results import short_repr
from edgecnn.runs.model_files import find_model_files
from edgecnn.runtime.camera.smoothing import DEFAULT_SMOOTH, smoothing_seconds
from edgecnn.runtime.camera.sources import AUTO, frame_files, is_live
from edgecnn.runtime.card import CLASSIFICATION, DETECTION
from edgecnn.runtime.errors import InputError, without_password
from edgecnn.runtime.third_party import resolve_card
from edgecnn.text import counted, printable

logger = logging.getLogger(__name__)

SAVE_LIMIT = 200 * 10**6

# A recording would be over before anyone could watch it. The page plays a video at its own speed,
# and shows a photo, or a frame of a time-lapse, for this long.
_PHOTO_SECONDS = 0.2
_EVENTS_ON_PAGE = 100


@dataclass(frozen=True)
class Web:
    listen: str = LOOPBACK  # any other address needs the token that is printed
    port: int | None = None


@dataclass(frozen=True)
class CameraResult:
    source: str
    device: str
    emulated: bool
    threads: int
    frames: int
    fps: float | None
    labels: dict[str, int]  # of the frames that were not unsure
    unsure: int
    objects: dict[str, int] | None  # that were not unsure, in all the frames together
    smooth: float  # seconds
    events: int
    outvoted: int  # frames whose own answer was not the smoothed one
    saved: int
    log: Path | None

    def __repr__(self) -> str:
        return short_repr(
            self,
            source=self.source,
            device=self.device,
            frames=self.frames,
            fps=self.fps,
            events=self.events,
        )


class _EnoughError(Exception):
    pass


def camera(
    model: Path,
    *,
    detector: Path | None = None,
    min_score: float | None = None,
    source: str = AUTO,
    smooth: float | None = None,
    device: str = LOCAL,
    threads: int | None = None,
    frames: int | None = None,
    log: Path | None = None,
    save_unsure: Path | None = None,
    save_limit: int = SAVE_LIMIT,
    web: Web | None = None,
    labels: Path | None = None,
    pixel_range: tuple[float, float] | None = None,
    on_frame: Callable[[FrameResult, float | None], None] = lambda sighting, fps: None,
) -> CameraResult:
    """Run on frames until the source ends, `frames` are done, or Ctrl-C.

    With a `detector`, `model` classifies each object that it finds. The frames of the last
    `smooth` seconds vote on the answer, but separate photos never do.
    """
    smooth = DEFAULT_SMOOTH if smooth is None else smoothing_seconds(smooth)
    where, subject = find_device(device), find_model_files([model])[-1]
    names = read_labels_file(labels) if labels else None
    card = resolve_card(subject.model, names, pixel_range)
    finder = find_model_files([detector])[-1] if detector else None
    if finder and (card.task, finder.model.task) != (CLASSIFICATION, DETECTION):
        raise InputError(
            "With --detector, MODEL is the classifier and --detector the model that finds boxes. "
            f"{model} is for {card.task}, and {detector} for {finder.model.task}."
        )
    threads, shown = (
        threads or subject.best_threads(where.name),
        printable(without_password(source)),
    )
    threshold = card.unsure.threshold if min_score is None else min_score
    tally = _Tally()
    with ExitStack() as stack:
        write = stack.enter_context(open_log(log)) if log else None
        photos = UnsurePhotos(save_unsure, save_limit) if save_unsure else None
        page = stack.enter_context(serve_live_page(web.listen, web.port)) if web else None
        connection = stack.enter_context(connect(where))
        require_software(connection, pillow=True)
        connection.put_bytes("model.tflite", subject.path.read_bytes())
        if finder:
            connection.put_bytes("detector.tflite", finder.path.read_bytes())
        place = f"{where.name}{' (emulated)' * connection.machine.emulated}"
        setup = f"{subject.path.name} on {place}, {counted(threads, 'thread')}, source {shown}"
        logger.info(f"Running {setup}.{f' Watch it at {page.url}' if page else ''}")

        def handle(event: dict[str, Any]) -> None:
            if "note" in event:
                logger.info(event["note"])
                return
            sighting = event["sighting"]
            if "file" in sighting:
                sighting["file"] = printable(sighting["file"])
            if page and not is_live(source):
                tally.wait_until_due(sighting)
            tally.add(sighting)
            if write:
                write(sighting)
            if photos and "photo" in event:
                photos.save(base64.b64decode(event["photo"]), sighting)
            if page and "preview" in event:
                state = sighting | answer_panel(sighting, threshold)
                state |= {"preview": event["preview"], "fps": tally.fps, "setup": setup}
                page.show(state | {"events": list(tally.latest_events)})
                connection.nod()
            on_frame(sighting, tally.fps)
            if tally.frames == frames:
                raise _EnoughError

        with suppress(_EnoughError):
            connection.run(
                "camera",
                handle,
                model="model.tflite",
                source=_reachable(source, connection),
                options={
                    "threads": threads,
                    "labels": names,
                    "pixel_range": pixel_range,
                    "min_score": min_score,
                },
                detector="detector.tflite" if finder else None,
                smooth=smooth,
                previews=bool(page),
                unsure_photos=bool(photos),
            )
    return CameraResult(
        source=shown,
        device=where.name,
        emulated=connection.machine.emulated,
        threads=threads,
        frames=tally.frames,
        fps=tally.fps,
        labels=dict(tally.labels.most_common()),
        unsure=tally.frames - tally.labels.total(),
        objects=None if tally.objects is None else dict(tally.objects.most_common()),
        smooth=smooth,
        events=tally.events,
        outvoted=tally.outvoted,
        saved=photos.saved if photos else 0,
        log=log,
    )


def _reachable(source: str, connection: Connection) -> str:
    """A recording that is on this machine is sent to the board. Any other path is the board's."""
    path = Path(source).expanduser()
    if is_live(source):
        return source
    if connection.device.host is None:
        return str(path.absolute())
    if not path.exists():
        return source if source.startswith(("/", "~")) else f"~/{source}"
    if path.is_file():
        connection.put_file(f"source/{path.name}", path)
        return f"source/{path.name}"
    if not (paths := frame_files(path)):
        raise InputError(f"{path} is empty. Give a folder of images.")
    with working(f"Sending {counted(len(paths), 'file')}", len(paths)) as advance:
        for frame in paths:
            connection.put_file(f"source/{frame.relative_to(path).as_posix()}", frame)
            advance(1)
    return "source"


class _Tally:
    def __init__(self) -> None:
        self.frames = 0
        self.events = 0
        self.outvoted = 0
        self.latest_events: deque[str] = deque(maxlen=_EVENTS_ON_PAGE)  # the newest first
        self.labels: Counter[str] = Counter()
        self.objects: Counter[str] | None = None
        self._arrivals: deque[float] = deque(maxlen=60)
        self._video_time = 0.0

    @property
    def fps(self) -> float | None:
        """Lately: the intervals between frames, over the time that they took."""
        seconds = self._arrivals[-1] - self._arrivals[0] if self._arrivals else 0
        return (len(self._arrivals) - 1) / seconds if seconds else None

    def add(self, sighting: FrameResult) -> None:
        self.frames += 1
        self._arrivals.append(time.perf_counter())
        self._video_time = sighting.get("video_time", 0.0)
        self.outvoted += sighting["outvoted"]
        if "event" in sighting:
            self.events += 1
            self.latest_events.appendleft(event_text(sighting))
        if not sighting["unsure"]:
            self.labels[sighting["label"]] += 1
        if "objects" in sighting:
            seen = Counter(box["label"] for box in sighting["objects"] if not box["unsure"])
            self.objects = seen + (self.objects or Counter())

    def wait_until_due(self, sighting: FrameResult) -> None:
        """Wait until the frame before this one has been on the page for long enough."""
        seconds = min(sighting.get("video_time", math.inf) - self._video_time, _PHOTO_SECONDS)
        if self._arrivals:
            time.sleep(max(0, self._arrivals[-1] + seconds - time.perf_counter()))
