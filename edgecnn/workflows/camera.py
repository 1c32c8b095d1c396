"""edgecnn camera: run a model on a camera, a stream, a video or a folder of images."""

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
from edgecnn.runs.model_files import find_model_file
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
    """Where the live page is served."""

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
    outvoted: int  # frames whose answer was not the smoothed one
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


class _FrameLimitError(Exception):
    """Ends the job once the number of frames that was asked for has come."""


def camera(
    model: str | Path,
    *,
    detector: str | Path | None = None,
    min_score: float | None = None,
    source: str | Path | int = AUTO,
    smooth: float | None = None,
    device: str = LOCAL,
    threads: int | None = None,
    frames: int | None = None,
    log: str | Path | None = None,
    save_unsure: str | Path | None = None,
    save_limit: int | None = None,
    web: bool | Web | None = False,
    listen: str | None = None,
    port: int | None = None,
    labels: str | Path | None = None,
    pixel_range: tuple[float, float] | None = None,
    on_frame: Callable[[FrameResult, float | None], None] = lambda frame, fps: None,
) -> CameraResult:
    """Run a model on frames until the source ends, `frames` are done, or Ctrl-C.

    With a `detector`, `model` classifies each object that it finds. The frames of the last
    `smooth` seconds vote on the answer, but separate photos never do. `web` serves a live page,
    at `listen` and `port`. `on_frame` gets each frame's line of the log, and the recent frame rate.
    """
    source = str(source)
    log = Path(log) if log else None
    address = _page_address(web, listen, port)
    smooth = DEFAULT_SMOOTH if smooth is None else smoothing_seconds(smooth)
    save_limit = SAVE_LIMIT if save_limit is None else save_limit
    board = find_device(device)
    model_file = find_model_file(model)
    names = read_labels_file(Path(labels)) if labels else None
    card = resolve_card(model_file.model, names, pixel_range)
    detector_file = find_model_file(detector) if detector else None
    if detector_file and (card.task, detector_file.model.task) != (CLASSIFICATION, DETECTION):
        raise InputError(
            "With --detector, MODEL is the classifier and --detector the model that finds boxes. "
            f"{model} is for {card.task}, and {detector} for {detector_file.model.task}."
        )
    threads = threads or model_file.best_threads(board.name)
    shown_source = printable(without_password(source))
    threshold = card.unsure.threshold if min_score is None else min_score
    tally = _Tally()
    with ExitStack() as stack:
        write_to_log = stack.enter_context(open_log(log)) if log else None
        photos = UnsurePhotos(Path(save_unsure), save_limit) if save_unsure else None
        page = None
        if address:
            page = stack.enter_context(serve_live_page(address.listen, address.port))
        connection = stack.enter_context(connect(board))
        require_software(connection, pillow=True)
        connection.put_bytes("model.tflite", model_file.path.read_bytes())
        if detector_file:
            connection.put_bytes("detector.tflite", detector_file.path.read_bytes())
        place = f"{board.name} (emulated)" if connection.machine.emulated else board.name
        setup = (
            f"{model_file.path.name} on {place}, {counted(threads, 'thread')}, "
            f"source {shown_source}"
        )
        logger.info(f"Running {setup}.{f' Watch it at {page.url}' if page else ''}")

        def handle(message: dict[str, Any]) -> None:
            if "note" in message:
                logger.info(message["note"])
                return
            frame = message["frame_result"]
            if "file" in frame:
                frame["file"] = printable(frame["file"])
            if page and not is_live(source):
                tally.wait_until_due(frame)
            tally.add(frame)
            if write_to_log:
                write_to_log(frame)
            if photos and "photo" in message:
                photos.save(base64.b64decode(message["photo"]), frame)
            if page and "preview" in message:
                state = frame | answer_panel(frame, threshold)
                state |= {"preview": message["preview"], "fps": tally.fps, "setup": setup}
                page.show(state | {"events": list(tally.latest_events)})
                connection.send_heartbeat()
            on_frame(frame, tally.fps)
            if tally.frames == frames:
                raise _FrameLimitError

        with suppress(_FrameLimitError):
            connection.run(
                "camera",
                handle,
                model="model.tflite",
                source=_source_on_device(source, connection),
                options={
                    "threads": threads,
                    "labels": names,
                    "pixel_range": pixel_range,
                    "min_score": min_score,
                },
                detector="detector.tflite" if detector_file else None,
                smooth=smooth,
                previews=bool(page),
                unsure_photos=bool(photos),
            )
    return CameraResult(
        source=shown_source,
        device=board.name,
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


def _page_address(web: bool | Web | None, listen: str | None, port: int | None) -> Web | None:
    if not web:
        if listen or port is not None:
            raise InputError("--port and --listen are for the page. Add --web.")
        return None
    default = web if isinstance(web, Web) else Web()
    return Web(listen or default.listen, default.port if port is None else port)


def _source_on_device(source: str, connection: Connection) -> str:
    """Return the source as the device knows it, after sending a recording from this machine.

    A path that does not exist here is taken to be on the board.
    """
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
    """Counts the frames, their answers and their rate."""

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
            self.latest_events.appendleft(event_text(frame))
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
