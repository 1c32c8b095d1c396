"""Start Ultralytics where it can report nothing, install nothing and change no setting."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgecnn.child import Child
from edgecnn.data.samples import Samples
from edgecnn.extras import require
from edgecnn.models.yolo import LICENCE, YoloSpec
from edgecnn.runs.records import History
from edgecnn.settings import ResolvedTraining


@dataclass(frozen=True)
class YoloJob:
    """What the child process is asked to train."""

    spec: YoloSpec
    settings: ResolvedTraining
    training: Samples
    val: Samples
    weights: Path | None  # to start from, in place of the pretrained ones
    checkpoint: Path


@dataclass(frozen=True)
class EpochStarted:
    """A progress event from the child process."""

    number: int
    steps: int


class StepEnded:
    """A progress event from the child process."""


@dataclass(frozen=True)
class TrainedYolo:
    """The child process's reply when training has ended."""

    history: History
    weights: bytes  # a checkpoint that Ultralytics opens
    parameters: int
    macs: int
    versions: dict[str, str]


def require_ultralytics(model: str) -> None:
    """Name the extra to install, unless all that trains and exports a YOLO model is present."""
    purpose = f"{model}, which with all that it trains is under the {LICENCE} licence,"
    require(purpose, "yolo", "ultralytics", "litert_torch", "litert_quantizer")


def ultralytics_environment(scratch: Path) -> dict[str, str]:
    """Return the environment that keeps Ultralytics offline, with its settings in `scratch`."""
    return {
        "YOLO_CONFIG_DIR": str(scratch),
        "YOLO_AUTOINSTALL": "false",
        "YOLO_OFFLINE": "true",  # no analytics and no update check. Weights still download
        # Threads that spin while they wait make training crawl as soon as a core is busy.
        "OMP_WAIT_POLICY": os.getenv("OMP_WAIT_POLICY", "passive"),
        "TQDM_DISABLE": "1",  # the quantizer's progress bar
        "JAX_PLATFORMS": "cpu",  # only the converter uses it
    }


@contextmanager
def ultralytics_child() -> Iterator[Child]:
    """Start the child process. Whatever Ultralytics writes goes to a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="edgecnn-") as scratch:
        variables = ultralytics_environment(Path(scratch))
        with Child("edgecnn.trainers.yolo.process", "Ultralytics", variables=variables) as child:
            yield child
