"""`edgecnn compare`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.compare import CompareResult

_EXAMPLES = 10


def compare(
    old: Annotated[Path, Argument(metavar="OLD", help="A run, or a .tflite file.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The model that would replace it.")],
    data: Annotated[
        str | None,
        Option(
            "--data", metavar="DATA", help="Photos to score on. Default: the runs' test photos."
        ),
    ] = None,
    max_drop: Annotated[
        float,
        Option(metavar="POINTS", help="A drop to accept, even if it is real."),
    ] = 0,
    device: options.Device = "local",
    threads: options.Threads = 1,
    limit: options.Limit = None,
    labels: options.Labels = None,
    pixel_range: options.PixelRange = None,
    out: Annotated[Path | None, Option(metavar="PAGE", help="Default: compare.html, here.")] = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Score two models on the same unseen photos, and exit 1 on a regression."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        with screen.showing_failed_result(_render):
            result = edgecnn.compare(
                old,
                new,
                data=data,
                max_drop=max_drop,
                device=device,
                threads=threads,
                limit=limit,
                labels=labels,
                pixel_range=pixel_range,
                out=out,
            )
        screen.show(result, _render)


def _render(console: "Console", result: "CompareResult") -> None:
    from edgecnn.benchmark.model_comparison import change_table, cost_table
    from edgecnn.benchmark.remarks import timing_warnings
    from edgecnn.benchmark.results import describe_setup
    from edgecnn.cli.summaries import show_assessment
    from edgecnn.cli.tables import print_table
    from edgecnn.runtime.text import counted

    console.print(f"Old: {result.old.file}\nNew: {result.new.file}")
    console.print(f"{describe_setup(result.device, [result.old, result.new])}")
    for table in (change_table, cost_table):
        console.print()
        print_table(console, table(result))
    for line in timing_warnings([result.old, result.new]):
        console.print(line, style="yellow")
    console.print(
        f"\n{counted(result.overall.newly_right, result.new.terms.case)} turned right, "
        f"and {len(result.newly_wrong):,} turned wrong{':' if result.newly_wrong else '.'}"
    )
    for wrong in result.newly_wrong[:_EXAMPLES]:
        console.print(f"  {wrong.path}: {wrong.label}, now {wrong.outcome}")
    if more := len(result.newly_wrong[_EXAMPLES:]):
        console.print(f"  and {more:,} more")
    show_assessment(console, result.assessment, "New", may_be_green=result.is_success)
    for doubt in result.doubts:
        console.print(doubt, style="yellow")
    if not result.regressions:
        console.print(
            "\nNo regression was found beyond what chance explains.",
            style="green" if result.is_success else "",
        )
    console.print(f"Wrote {result.page}.")
