"""Arguments and options that several commands share.

Values with a unit, such as 90% or 1MB, stay text here. `edgecnn.api` reads and checks every value.
"""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edgecnn.runtime.camera.smoothing import DEFAULT_SMOOTH

Command = Callable[..., None]

Json = Annotated[
    bool, Option("--json", help="Print one JSON document on stdout, and nothing else.")
]
Verbose = Annotated[bool, Option("--verbose", help="Show tracebacks and the frameworks' logs.")]

DATA_HELP = (
    "Class folders, a zip of them, a CSV of path and label, digits, cifar10 or cifar100. "
    "For boxes: a data.yaml, or a folder with VOC or COCO annotations."
)
Data = Annotated[
    str | None,
    Argument(metavar="[DATA]", help=f"{DATA_HELP} Default: digits."),
]
MoreData = Annotated[
    list[str] | None,
    Argument(metavar="[MORE]...", help="Further photos in classes, such as those from `fetch`."),
]
GroupBy = Annotated[
    str | None,
    Option(
        metavar="KEY",
        help="Keep each group within one split: subfolder, a CSV column, or a file-name "
        "pattern such as '^(.+?)_'.",
    ),
]
SplitFrom = Annotated[
    str | None,
    Option(metavar="RUN", help="Keep this run's split, or none. Default: that of earlier runs."),
]
Recipe = Annotated[
    Path | None, Option(metavar="FILE", help="A TOML file of settings. Options override it.")
]

Model = Annotated[
    str | None, Option(metavar="NAME", help="See `edgecnn models`. Default: chosen from the data.")
]
Size = Annotated[
    int | None, Option(metavar="PX", help="The width and height of the model's input.")
]
Epochs = Annotated[
    int | None, Option(metavar="N", help="Passes over the photos. 0 trains only a pretrained head.")
]
Seed = Annotated[int | None, Option(metavar="N", help="Default: 0. It does not change the split.")]
Weights = Annotated[
    Path | None,
    Option(metavar="RUN", help="Start from this run, a timm model.safetensors or a YOLO .pt."),
]
Pretrained = Annotated[
    bool | None,
    Option("--pretrained/--no-pretrained", help="Start from ImageNet weights, or from scratch."),
]
Freeze = Annotated[bool | None, Option("--freeze", help="Train only the head.", show_default=False)]
TensorBoard = Annotated[
    bool | None,
    Option(
        "--tensorboard",
        help="Write logs and a profiler trace to RUN/tensorboard.",
        show_default=False,
    ),
]
Teacher = Annotated[
    Path | None, Option(metavar="RUN", help="Distil from this run, which has the same classes.")
]
Unlabelled = Annotated[
    Path | None,
    Option(metavar="DIR", help="Also learn from these photos, which DINOv2 will label."),
]
Out = Annotated[Path | None, Option(metavar="RUN", help="Default: a new folder in ./runs.")]
Resume = Annotated[bool, Option("--resume", help="Continue --out, or the newest unfinished run.")]
Force = Annotated[bool, Option("--force", help="Replace the run in --out once this one finishes.")]

MaxDrop = Annotated[
    float | None,
    Option(
        metavar="POINTS",
        help="The accuracy that int8 may lose. Default: 1. 100 turns the gate off.",
    ),
]

TargetPrecision = Annotated[
    str | None,
    Option(
        metavar="SHARE",
        help="How often an answer that is not unsure should be right. Default: 0.95.",
    ),
]
TargetRecall = Annotated[
    list[str] | None,
    Option(
        metavar="CLASS=SHARE",
        help="Find this share of a class, at the cost of false alarms: defect=0.95. Repeatable.",
    ),
]
MinScore = Annotated[
    str | None,
    Option(
        metavar="SHARE",
        help="The lowest score of a box, or of an answer that is not unsure. Default: the model's.",
    ),
]
Unrelated = Annotated[
    str | None,
    Option(metavar="DATA", help="Photos of other things, to see how often they get an answer."),
]
Latency = Annotated[
    str | None, Option(metavar="MS", help="Exit 1 if the p95 latency is over this.")
]
MaxSize = Annotated[
    str | None,
    Option(metavar="BYTES", help="Exit 1 if the file is over this, such as 500kB or 1MB."),
]
LatencyBudget = Annotated[
    str | None,
    Option(metavar="MS", help="Search for the best model with a p95 under this."),
]
SizeBudget = Annotated[
    str | None,
    Option(metavar="BYTES", help="Search for the best model under this size, such as 1MB."),
]
Minutes = Annotated[
    str | None,
    Option("--time", metavar="MINUTES", help="The time that the search may take. Default: 30."),
]
MinAccuracy = Annotated[
    str | None, Option(metavar="SHARE", help="Exit 1 if accuracy is under this: 0.9 or 90%.")
]
MinRecall = Annotated[
    str | None, Option(metavar="SHARE", help="Exit 1 if any class's recall is under this.")
]

Method = Annotated[
    str | None,
    Option(metavar="STAGE", help="Use only this repair stage: plain, refine, qat or swap."),
]
Prune = Annotated[
    float | None,
    Option(
        metavar="FRACTION", help="Remove channels worth this share of the multiply-accumulates."
    ),
]

Device = Annotated[str, Option(metavar="NAME", help="local, a saved device, or USER@HOST.")]
Threads = Annotated[int, Option(metavar="N", help="The interpreter's threads.")]
SavedThreads = Annotated[
    int | None,
    Option(metavar="N", help="Default: the best that bench found there, else 1."),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A .tflite file, or a run.")]
Source = Annotated[
    str,
    Option(
        metavar="SRC",
        help="picamera, usb or csi, each with :N if there are several; /dev/videoN; a URL; a "
        "video; a folder of images. auto finds a camera.",
    ),
]
Limit = Annotated[int | None, Option(metavar="N", help="Score at most this many photos.")]
Labels = Annotated[
    Path | None,
    Option(metavar="FILE", help="For a model without them: class names, one a line, in order."),
]
PixelRange = Annotated[
    str | None,
    Option(
        metavar="LO,HI", help="For a model that does not say: the input values of black and white."
    ),
]


Smooth = Annotated[
    float | None,
    Option(
        metavar="SECONDS",
        help=f"The frames of this many seconds vote on the answer. Default: {DEFAULT_SMOOTH}. "
        "0 turns it off. Separate photos never vote.",
    ),
]


def _training_options(
    *,
    model: Model = None,
    size: Size = None,
    epochs: Epochs = None,
    seed: Seed = None,
    weights: Weights = None,
    pretrained: Pretrained = None,
    freeze: Freeze = None,
    teacher: Teacher = None,
    unlabelled: Unlabelled = None,
    group_by: GroupBy = None,
    split_from: SplitFrom = None,
    recipe: Recipe = None,
    tensorboard: TensorBoard = None,
    out: Out = None,
    resume: Resume = False,
    force: Force = False,
) -> None:
    """Only the signature is used."""


def _camera_options(
    *,
    source: Source = "auto",
    smooth: Smooth = None,
    detector: Annotated[
        Path | None, Option(metavar="MODEL", help="Find objects with this, and classify each.")
    ] = None,
    min_score: MinScore = None,
    threads: SavedThreads = None,
    exec: Annotated[
        str | None,
        Option(metavar="COMMAND", help="Run this at each event, with $EDGECNN_LABEL set."),
    ] = None,
    webhook: Annotated[
        str | None, Option(metavar="URL", envvar="EDGECNN_WEBHOOK", help="POST each event as JSON.")
    ] = None,
    mqtt: Annotated[
        str | None,
        Option(metavar="URL", envvar="EDGECNN_MQTT", help="Publish each event: mqtt://HOST/TOPIC."),
    ] = None,
    on: Annotated[
        list[str] | None,
        Option(metavar="LABEL", help="Act only when this class, or unsure, appears. Repeatable."),
    ] = None,
    web: Annotated[bool, Option("--web", help="Serve a live page, on loopback only.")] = False,
    port: Annotated[int | None, Option(metavar="N", help="The page's port. Default: 8000.")] = None,
    listen: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Serve the page to others too, behind a token: 0.0.0.0."),
    ] = None,
    log: Annotated[
        Path | None, Option(metavar="FILE", help="Append a JSON line for each frame.")
    ] = None,
    save_unsure: Annotated[
        Path | None, Option(metavar="DIR", help="Keep the unsure frames here, for retraining.")
    ] = None,
    save_limit: Annotated[
        str | None,
        Option(metavar="BYTES", help="The most that folder may hold. Default: 200MB."),
    ] = None,
    labels: Labels = None,
    pixel_range: PixelRange = None,
) -> None:
    """Only the signature is used."""


def _with_options_of(template: Command, command: Command) -> Command:
    """Give a command the options of `template`, which it receives as keyword arguments.

    Typer reads options from the signature. These go before the command's keyword-only ones.
    """
    parameters = inspect.signature(command).parameters.values()
    leading = [p for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
    trailing = [p for p in parameters if p.kind == p.KEYWORD_ONLY]
    shared = inspect.signature(template).parameters.values()
    command.__signature__ = inspect.Signature([*leading, *shared, *trailing])  # type: ignore[attr-defined]
    return command


with_training_options = partial(_with_options_of, _training_options)
with_camera_options = partial(_with_options_of, _camera_options)
