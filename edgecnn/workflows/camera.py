"""edgecnn camera: run a model on a camera, a stream, a video or a folder of images."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from edgecnn.data.photos import as_label
from edgecnn.data.readers.label_files import read_labels_file
from edgecnn.devices.connection import Connection, connect
from edgecnn.devices.saved import LOCAL, find_device
from edgecnn.devices.software import require_software
from edgecnn.progress import working
from edgecnn.results import short_repr
from edgecnn.runs.model_files import ModelFile, find_model_file
from edgecnn.runtime.actions.delivery import DeliveryCounts
from edgecnn.runtime.actions.dispatch import Actions
from edgecnn.runtime.camera.inference import FrameResult
from edgecnn.runtime.camera.options import SAVE_LIMIT, CameraOptions
from edgecnn.runtime.camera.smoothing import DEFAULT_SMOOTH, smoothing_seconds
from edgecnn.runtime.camera.sources import AUTO, frame_files, is_live
from edgecnn.runtime.card import CLASSIFICATION, DETECTION
from edgecnn.runtime.errors import InputError, without_password
from edgecnn.runtime.live.monitor import Monitor
from edgecnn.runtime.live.web import Web
from edgecnn.runtime.text import counted, printable
from edgecnn.runtime.third_party import resolve_card

logger = logging.getLogger(__name__)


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
    actions: tuple[DeliveryCounts, ...]

    def __repr__(self) -> str:
        return short_repr(
            self,
            source=self.source,
            device=self.device,
            frames=self.frames,
            fps=self.fps,
            events=self.events,
        )


def camera(
    model: str | Path,
    *,
    detector: str | Path | None = None,
    device: str = LOCAL,
    threads: int | None = None,
    frames: int | None = None,
    labels: str | Path | None = None,
    pixel_range: tuple[float, float] | None = None,
    on_frame: Callable[[FrameResult, float | None], None] = lambda frame, fps: None,
    **options: Any,
) -> CameraResult:
    """Run a model on frames until the source ends, `frames` are done, or Ctrl-C.

    With a `detector`, `model` classifies each object that it finds. `on_frame` gets each frame's
    line of the log, and the recent frame rate. `options` are those of `camera_options`.
    """
    chosen = camera_options(**options)
    board = find_device(device)
    model_file = find_model_file(model)
    names = read_labels_file(Path(labels)) if labels else None
    card = resolve_card(model_file.model, names, pixel_range)
    chosen.actions.check_labels(card.labels)
    detector_file = find_detector_file(detector, model_file) if detector else None
    threads = threads or model_file.best_threads(board.name)
    shown_source = printable(without_password(chosen.source))
    threshold = card.unsure.threshold if chosen.min_score is None else chosen.min_score
    with ExitStack() as stack:
        monitor = Monitor(stack, chosen, threshold, logger.warning)
        tally = monitor.tally
        connection = stack.enter_context(connect(board))
        require_software(connection, pillow=True)
        connection.put_bytes("model.tflite", model_file.path.read_bytes())
        if detector_file:
            connection.put_bytes("detector.tflite", detector_file.path.read_bytes())
        place = f"{board.name} (emulated)" if connection.machine.emulated else board.name
        monitor.setup = (
            f"{model_file.path.name} on {place}, {counted(threads, 'thread')}, "
            f"source {shown_source}"
        )
        invitation = f" Watch it at {monitor.page.url}" if monitor.page else ""
        logger.info(f"Running {monitor.setup}.{invitation}")

        def handle(report: dict[str, Any]) -> None:
            if "note" in report:
                logger.info(report["note"])
                return
            monitor.add(report)
            if "preview" in report:
                connection.send_heartbeat()
            on_frame(report["frame_result"], tally.fps)

        deliveries = connection.run(
            "camera",
            handle,
            model="model.tflite",
            detector="detector.tflite" if detector_file else None,
            model_options={"threads": threads, "labels": names, "pixel_range": pixel_range},
            options=asdict(replace(chosen, source=_source_on_device(chosen.source, connection))),
            folder=str(Path.cwd()) if board.host is None else None,
            frame_limit=frames,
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
        smooth=chosen.smooth,
        events=tally.events,
        outvoted=tally.outvoted,
        saved=monitor.photos.saved if monitor.photos else 0,
        log=Path(chosen.log) if chosen.log else None,
        actions=tuple(DeliveryCounts(**counts) for counts in deliveries),
    )


def camera_options(
    *,
    source: str | Path | int = AUTO,
    smooth: float | None = None,
    min_score: float | None = None,
    exec: str | None = None,
    webhook: str | None = None,
    mqtt: str | None = None,
    on: str | Sequence[str] | None = None,
    web: bool | Web | None = False,
    listen: str | None = None,
    port: int | None = None,
    log: str | Path | None = None,
    save_unsure: str | Path | None = None,
    save_limit: int | None = None,
) -> CameraOptions:
    """Check the options that `camera` and `deploy --service` share, and fill in their defaults.

    The frames of the last `smooth` seconds vote on the answer. Each event, or each with a label in
    `on`, goes to `exec`, `webhook` and `mqtt`. `web` serves a live page, at `listen` and `port`.
    """
    labels = [on] if isinstance(on, str) else on or ()
    return CameraOptions(
        source=str(source),
        smooth=DEFAULT_SMOOTH if smooth is None else smoothing_seconds(smooth),
        min_score=min_score,
        actions=Actions(exec, webhook, mqtt, tuple(map(as_label, labels))),
        web=_page_address(web, listen, port),
        log=str(log) if log else None,
        save_unsure=str(save_unsure) if save_unsure else None,
        save_limit=SAVE_LIMIT if save_limit is None else save_limit,
    )


def find_detector_file(detector: str | Path, classifier: ModelFile) -> ModelFile:
    """Load the model of --detector, and check that each of the two is for its own task."""
    file = find_model_file(detector)
    if (classifier.model.task, file.model.task) != (CLASSIFICATION, DETECTION):
        raise InputError(
            "With --detector, MODEL is the classifier and --detector the model that finds boxes. "
            f"{classifier.path} is for {classifier.model.task}, and {detector} for "
            f"{file.model.task}."
        )
    return file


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
