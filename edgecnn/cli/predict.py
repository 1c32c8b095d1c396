"""`edgecnn predict`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.predict import FilePrediction, PredictResult


def predict(
    model: options.ModelFile,
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Files or folders.")],
    save: Annotated[
        Path | None, Option(metavar="DIR", help="Write copies with the answers drawn on them.")
    ] = None,
    explain: Annotated[
        bool,
        Option("--explain", help="Draw where each answer came from, in --save or ./explained."),
    ] = False,
    min_score: options.MinScore = None,
    threads: options.Threads = 1,
    labels: options.Labels = None,
    pixel_range: options.PixelRange = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Classify photos, or find the objects in them."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        result = edgecnn.predict(
            model,
            images,
            threads=threads,
            labels=labels,
            pixel_range=pixel_range,
            min_score=min_score,
            save=save,
            explain=explain,
        )
        screen.show(result, _render)


def _render(console: "Console", result: "PredictResult") -> None:
    from edgecnn.runtime.text import counted

    answers = [_answer(prediction) for prediction in result.predictions]
    width = max(map(len, answers))
    for answer, prediction in zip(answers, result.predictions, strict=True):
        console.out(f"{answer:<{width}}  {prediction.score:6.1%}  {prediction.path}")
    if copies := [p.annotated for p in result.predictions if p.annotated]:
        console.out(f"Wrote {counted(len(copies), 'picture')}, such as {copies[0]}.")


def _answer(prediction: "FilePrediction") -> str:
    from edgecnn.runtime.postprocessing import UNFAMILIAR
    from edgecnn.runtime.text import tallied

    if prediction.objects is not None:
        return tallied(box.label for box in prediction.objects)
    if prediction.reason == UNFAMILIAR:
        return f"unsure, unfamiliar ({prediction.label})"
    return f"unsure ({prediction.label})" if prediction.unsure else prediction.label
