from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.predict import PredictResult


def predict(
    model: options.ModelFile,
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Files or folders.")],
    threads: options.Threads = 1,
    labels: options.Labels = None,
    pixel_range: options.PixelRange = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Classify photos."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.workflows import predict as workflow

        pixels = options.parse_pixel_range(pixel_range)
        result = workflow.predict(model, images, threads=threads, labels=labels, pixel_range=pixels)
        screen.show(result, _render)


def _render(console: "Console", result: "PredictResult") -> None:
    answers = [f"unsure ({p.label})" if p.unsure else p.label for p in result.predictions]
    width = max(map(len, answers))
    for answer, prediction in zip(answers, result.predictions, strict=True):
        console.out(f"{answer:<{width}}  {prediction.score:6.1%}  {prediction.path}")
