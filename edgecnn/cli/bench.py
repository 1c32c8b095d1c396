"""`edgecnn bench`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal


def bench(
    targets: Annotated[
        list[Path] | None,
        Argument(metavar="[RUN or FILE]...", help="Default: the newest finished run in ./runs."),
    ] = None,
    device: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="local (the default), a saved device or USER@HOST. Repeatable."
        ),
    ] = None,
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="Photos to score on. Default: the run's test split."),
    ] = None,
    threads: Annotated[
        list[str] | None,
        Option(metavar="N", help="Default: 1. With several, as in 1,2,4 or 1-4, find the best."),
    ] = None,
    sustain: Annotated[
        float | None,
        Option(metavar="MINUTES", help="Then run this long without a pause."),
    ] = None,
    profile: Annotated[bool, Option("--profile", help="Time each op.")] = False,
    limit: options.Limit = None,
    min_accuracy: options.MinAccuracy = None,
    min_recall: options.MinRecall = None,
    latency: options.Latency = None,
    max_size: options.MaxSize = None,
    labels: options.Labels = None,
    pixel_range: options.PixelRange = None,
    out: Annotated[
        Path | None, Option(metavar="PAGE", help="Write these figures to a separate page.")
    ] = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Measure accuracy, latency and memory on a device."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.cli.summaries import show_bench

        with screen.showing_failed_result(show_bench):
            result = edgecnn.bench(
                targets or [],
                device=device or "local",
                data=data,
                threads=threads or 1,
                sustain=sustain,
                profile=profile,
                out=out,
                limit=limit,
                labels=labels,
                pixel_range=pixel_range,
                min_accuracy=min_accuracy,
                min_recall=min_recall,
                latency=latency,
                max_size=max_size,
            )
        screen.show(result, show_bench)
