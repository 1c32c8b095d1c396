"""Arguments and options that several commands share."""

import math
import re
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_NUMBER = r"\s*(\d+\.?\d*|\.\d+)\s*"


def _share(text: str) -> float:
    """Past 1 it can only be a percentage."""
    match = re.fullmatch(f"{_NUMBER}(%?)", text)
    if not match or float(match[1]) > 100:
        raise typer.BadParameter(f"{text!r} is not a share, such as 0.9 or 90%.")
    return float(f"{match[1]}e-2" if match[2] or float(match[1]) > 1 else match[1])


def _duration(text: str) -> float:
    if not (match := re.fullmatch(f"{_NUMBER}(ms)?", text)):
        raise typer.BadParameter(f"{text!r} is not a number of milliseconds, such as 15.")
    return float(match[1])


def _minutes(text: str) -> float:
    if not (match := re.fullmatch(f"{_NUMBER}(m|min)?", text)) or not float(match[1]):
        raise typer.BadParameter(f"{text!r} is not a number of minutes, such as 20.")
    return float(match[1])


def byte_count(text: str) -> int:
    if not (match := re.fullmatch(f"{_NUMBER}([kmg]i?|)b?", text.lower())):
        raise typer.BadParameter(f"{text!r} is not a size, such as 98496, 500kB, 1MB or 1MiB.")
    return round(float(match[1]) * _UNITS[match[2]])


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
GroupBy = Annotated[
    str | None,
    Option(
        metavar="RULE",
        help="Keep groups on one side of the split: subfolder, a CSV column, or a file-name "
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
    str | None, Option(metavar="NAME", help="See `edgecnn models`. Default: suits the data.")
]
Size = Annotated[int | None, Option(metavar="PX", help="The side of the model's input.")]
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
    Path | None, Option(metavar="RUN", help="Also learn from this run, which has the same classes.")
]
Out = Annotated[Path | None, Option(metavar="RUN", help="Default: a new folder in ./runs.")]
Resume = Annotated[bool, Option("--resume", help="Continue --out, or the newest unfinished run.")]
Force = Annotated[bool, Option("--force", help="Replace the run in --out once this one finishes.")]

MaxDrop = Annotated[
    float | None,
    Option(metavar="POINTS", help="The accuracy that int8 may lose. Default: 1. 100: no gate."),
]

TargetPrecision = Annotated[
    float | None,
    Option(
        metavar="SHARE",
        parser=_share,
        help="How often an answer that is not unsure should be right. Default: 0.95.",
    ),
]
MinScore = Annotated[
    float | None,
    Option(
        metavar="SHARE",
        parser=_share,
        help="The least for a box, or to be sure. Default: the model's.",
    ),
]
Unrelated = Annotated[
    str | None,
    Option(metavar="DATA", help="Photos of other things, to see how often they get an answer."),
]
Latency = Annotated[
    float | None, Option(metavar="MS", parser=_duration, help="Exit 1 if p95 is over this.")
]
MaxSize = Annotated[
    int | None,
    Option(metavar="BYTES", parser=byte_count, help="Exit 1 over this, such as 500kB or 1MB."),
]
LatencyBudget = Annotated[
    float | None,
    Option(metavar="MS", parser=_duration, help="Search for the best model with a p95 under this."),
]
SizeBudget = Annotated[
    int | None,
    Option(metavar="BYTES", parser=byte_count, help="Search for the best model under this: 1MB."),
]
Minutes = Annotated[
    float | None,
    Option("--time", metavar="MINUTES", parser=_minutes, help="For the search. Default: 30."),
]
MinAccuracy = Annotated[
    float | None, Option(metavar="SHARE", parser=_share, help="Exit 1 under this: 0.9 or 90%.")
]
MinRecall = Annotated[
    float | None, Option(metavar="SHARE", parser=_share, help="Exit 1 if any class is under this.")
]

Method = Annotated[
    str | None, Option(metavar="RUNG", help="Force one repair: plain, refine, qat or swap.")
]
Prune = Annotated[
    float | None,
    Option(
        metavar="FRACTION", help="Remove channels worth this share of the multiply-accumulates."
    ),
]

Device = Annotated[str, Option(metavar="NAME", help="local, a saved device, or USER@HOST.")]
Threads = Annotated[int, Option(metavar="N", min=1, max=256, help="The interpreter's threads.")]
SavedThreads = Annotated[
    int | None,
    Option(metavar="N", min=1, max=256, help="Default: the best that bench found there, else 1."),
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
Limit = Annotated[int | None, Option(metavar="N", min=1, help="Score at most this many photos.")]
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


def parse_pixel_range(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise typer.BadParameter(
            f"{text!r} is not two rising numbers, such as 0,255 or -1,1.",
            param_hint="--pixel-range",
        )
    return low, high


def parse_threads(texts: list[str]) -> list[int]:
    counts: list[int] = []
    for part in ",".join(texts).split(","):
        match = re.fullmatch(r"\s*(\d{1,3})(?:-(\d{1,3}))?\s*", part)
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= 256:
            raise typer.BadParameter(
                f"{part!r} is not a count from 1 to 256. Give 4, or 1,2,4, or 1-4.",
                param_hint="--threads",
            )
        counts += range(int(match[1]), int(match[2] or match[1]) + 1)
    return counts
