"""edgecnn deploy: put a model on a board, test it there, and switch to it or back from it."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import TypeAdapter

from edgecnn.data.readers.label_files import read_labels_file
from edgecnn.devices.connection import connect
from edgecnn.devices.saved import find_device
from edgecnn.devices.software import require_software
from edgecnn.locking import holding_locks
from edgecnn.progress import working
from edgecnn.results import short_repr
from edgecnn.runs.model_files import ModelFile, find_model_file
from edgecnn.runs.photos import find_photos
from edgecnn.runtime.agent.environment import HOME
from edgecnn.runtime.agent.selftest import DETECTOR_FILE, MODEL_FILE, PICTURES_FILE, RELEASE_FILE
from edgecnn.runtime.agent.service import UNIT, UNSURE_FOLDER
from edgecnn.runtime.camera.options import CameraOptions
from edgecnn.runtime.card import ModelCard, attach_card
from edgecnn.runtime.errors import InputError, MachineError, without_password
from edgecnn.runtime.live.web import DEFAULT_PORT
from edgecnn.runtime.opening import open_model
from edgecnn.runtime.preprocessing import Pixels, preprocess
from edgecnn.runtime.text import printable
from edgecnn.runtime.third_party import resolve_card
from edgecnn.storage import file_sha256
from edgecnn.workflows.camera import camera_options, find_detector_file

_SELF_TEST_PICTURES = 12


@dataclass(frozen=True)
class SelfTest:
    """How closely the board's outputs matched this machine's."""

    pictures: int
    difference: float  # of probability, on the average picture
    runtime: str
    delegate: str


@dataclass(frozen=True)
class Service:
    """The state of the systemd unit that runs the model on the camera."""

    unit: str
    running: bool
    failed: bool  # it was started, and gave no frame
    starts_at_boot: bool
    problem: str | None  # why systemd could not be asked
    page: str | None  # its address on the board, with --web


@dataclass(frozen=True)
class DeployResult:
    device: str
    folder: str  # on the device
    python: str
    name: str
    sha256: str
    threads: int
    previous: str | None  # what a rollback would return to
    self_test: SelfTest
    service: Service | None

    def __repr__(self) -> str:
        return short_repr(self, device=self.device, name=self.name, folder=self.folder)


@holding_locks()
def deploy(
    model: str | Path | None = None,
    device: str | None = None,
    *,
    rollback: bool = False,
    threads: int | None = None,
    service: bool = False,
    detector: str | Path | None = None,
    labels: str | Path | None = None,
    pixel_range: tuple[float, float] | None = None,
    **options: Any,
) -> DeployResult:
    """Copy a model and the runtime to a board, test them there, and only then switch to them.

    `service` installs a systemd unit that runs the model with `options`, which are those of
    `camera_options`. `rollback` deploys nothing, and returns to the model before the current one.
    """
    if device is None:
        raise InputError("Name the board to deploy to with --device.")
    chosen = camera_options(**options)
    if rollback:
        if service or threads or detector or chosen != CameraOptions():
            raise InputError("--rollback changes only the model. Leave out the other options.")
        return _roll_back(device)
    if model is None:
        raise InputError("Name the MODEL to deploy, a .tflite file or a run; or --rollback.")
    board = find_device(device)
    file = find_model_file(model)
    service_options = _service_options(service, chosen)
    card = resolve_card(file.model, read_labels_file(Path(labels)) if labels else None, pixel_range)
    chosen.actions.check_labels(card.labels)
    detector_file = find_detector_file(detector, file) if detector else None
    threads = threads or file.best_threads(board.name)
    release_files = _release_files(file, detector_file, card, threads)
    with connect(board) as connection, working(f"Deploying to {board.name}"):
        require_software(connection, pillow=True, warn_if_busy=False)
        for name, content in release_files.items():
            connection.put_bytes(name, content)
        reply = connection.run("deploy", service_options=service_options)
    return _parse_reply(board.name, reply)


def rollback(device: str) -> DeployResult:
    """Return to the model before the current one, if that still passes its self-test."""
    return deploy(device=device, rollback=True)


def _roll_back(device: str) -> DeployResult:
    with connect(find_device(device)) as connection, working(f"Rolling back {device}"):
        return _parse_reply(device, connection.run("rollback"))


def _release_files(
    file: ModelFile, detector: ModelFile | None, card: ModelCard, threads: int
) -> dict[str, bytes]:
    """Return the model with its card, the self-test's pictures, and what to expect of them."""
    content = file.path.read_bytes()
    if not file.model.card:
        content = attach_card(content, card)
    pictures = _self_test_pictures(file, card)
    predictor = open_model(file.path, labels=card.labels, pixel_range=card.pixel_range)
    release = {
        "name": printable((file.run.path if file.run else file.path).resolve().name),
        "sha256": hashlib.sha256(content).hexdigest(),
        "detector_sha256": detector and file_sha256(detector.path),
        "labels": card.labels,
        "threads": threads,
        "expected": [predictor.output_distribution(pixels).tolist() for pixels in pictures],
    }
    return {
        MODEL_FILE: content,
        **({DETECTOR_FILE: detector.path.read_bytes()} if detector else {}),
        PICTURES_FILE: pictures.tobytes(),
        RELEASE_FILE: json.dumps(release).encode(),
    }


def _parse_reply(device: str, reply: dict[str, Any]) -> DeployResult:
    result = TypeAdapter(DeployResult).validate_python({"device": device, **reply})
    # With no systemd session to ask, the unit is installed all the same, and the result says so.
    if result.service and result.service.failed:
        raise MachineError(
            f"The model is deployed, but {UNIT} did not start. On the board, "
            f"`journalctl --user-unit {UNIT}` says why.",
            result,
        )
    return result


def _service_options(service: bool, options: CameraOptions) -> dict[str, Any] | None:
    """Return what the board should store for its service, or None if no service is wanted."""
    if not service:
        if options != CameraOptions():
            raise InputError("The camera's options are for the service. Add --service.")
        return None
    if without_password(options.source) != options.source:
        raise InputError(
            "The source goes in the unit, which does not store passwords. Deploy without --source, "
            "and on the board put EDGECNN_SOURCE=URL in ~/.local/share/edgecnn/camera.env."
        )
    # Nobody would be there to see which free port it took.
    web = options.web and replace(options.web, port=options.web.port or DEFAULT_PORT)
    folder = options.save_unsure or f"~/{HOME.as_posix()}/{UNSURE_FOLDER}"
    return asdict(replace(options, web=web, save_unsure=folder))


def _self_test_pictures(file: ModelFile, card: ModelCard) -> Pixels:
    """Return (N, H, W, 3) validation photos, or smooth colour patches if there are none.

    Noise would not do: on noise, kernels disagree far more than they do in use.
    """
    if file.run:
        try:
            [val] = find_photos(file.run, None, "val")
        except InputError:
            pass
        else:
            return next(
                replace(val, photos=val.photos[:_SELF_TEST_PICTURES]).batches(_SELF_TEST_PICTURES)
            )
    patches = np.random.default_rng(0).integers(0, 256, (_SELF_TEST_PICTURES, 4, 4, 3), np.uint8)
    return np.stack([preprocess(Image.fromarray(patch), card.preprocessing) for patch in patches])
