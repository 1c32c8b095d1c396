from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edgecnn.cli import options
from edgecnn.cli.terminal import terminal


def bench(
    targets: Annotated[
        list[Path] | None,
        Argument(metavar="[RUN or FILE]...", help="Default: the newest finished run in ./runs."),
    ] = None,
    device: options.Device = "local",
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="Photos to score on. Default: the run's test split."),
    ] = None,
    threads: options.Threads = 1,
    limit: options.Limit = None,
    labels: options.Labels = None,
    pixel_range: options.PixelRange = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Measure accuracy, latency and memory on a device."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.cli.summaries import show_bench
        from edgecnn.workflows import bench as workflow

        result = workflow.bench(
            targets or (),
            device=device,
            data=data,
            threads=threads,
            limit=limit,
            labels=labels,
            pixel_range=options.parse_pixel_range(pixel_range),
        )
        screen.show(result, show_bench)
