"""`edgecnn report`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.report import ReportResult

_Runs = Annotated[
    list[Path] | None,
    Argument(
        metavar="[RUN...]", help="A run or a sweep, or several runs. Default: the newest run."
    ),
]
_Page = Annotated[
    Path | None, Option(metavar="PAGE", help="For a comparison. Default: comparison.html.")
]


def report(
    runs: _Runs = None,
    out: _Page = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Draw a report.html again, or compare several runs."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        screen.show(edgecnn.report(runs or [], out=out), _render)


def _render(console: "Console", result: "ReportResult") -> None:
    from edgecnn.cli.summaries import show_assessment
    from edgecnn.cli.tables import print_table
    from edgecnn.reports.runs_comparison import runs_table

    if comparison := result.comparison:
        print_table(console, runs_table(comparison), left=(0, 1))
        console.print(f"\nLatency was measured with {comparison.latency_of}.")
        if not comparison.same_test_photos:
            console.print("These runs were tested on different photos.", style="yellow")
    if result.assessment:
        show_assessment(console, result.assessment)
        console.print()
    console.print(f"Wrote {result.report}.")
