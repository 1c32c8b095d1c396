"""Arguments and options that several commands share."""

import math
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

Json = Annotated[
    bool, Option("--json", help="Print one JSON document on stdout, and nothing else.")
]
Verbose = Annotated[bool, Option("--verbose", help="Show tracebacks and the frameworks' logs.")]

RunFolder = Annotated[
    Path | None, Argument(metavar="[RUN]", help="A run. Default: the newest finished in ./runs.")
]
Data = Annotated[
    str | None,
    Argument(metavar="[DATA]", help="A folder of class folders. Default: the built-in digits."),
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
    Path | None, Option(metavar="FILE", help="A timm model.safetensors, instead of the download.")
]
Pretrained = Annotated[
    bool | None,
    Option("--pretrained/--no-pretrained", help="Start from ImageNet weights, or from scratch."),
]
Out = Annotated[Path | None, Option(metavar="RUN", help="Default: a new folder in ./runs.")]
Resume = Annotated[bool, Option("--resume", help="Continue --out, or the newest unfinished run.")]
Force = Annotated[bool, Option("--force", help="Replace the run in --out once this one finishes.")]

MaxDrop = Annotated[
    float | None,
    Option(metavar="POINTS", help="The accuracy that int8 may lose. Default: 1. 100: no gate."),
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
Limit = Annotated[int | None, Option(metavar="N", min=1, help="Score at most this many photos.")]
Labels = Annotated[
    Path | None,
    Option(metavar="FILE", help="For others' models: class names, one a line, in output order."),
]
PixelRange = Annotated[
    str | None,
    Option(metavar="LO,HI", help="For others' models: the input values of black and white."),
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
