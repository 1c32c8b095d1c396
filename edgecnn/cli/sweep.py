"""`edgecnn sweep`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.sweep import SweepResult

_Recipe = Annotated[
    Path, Option(metavar="FILE", help="A TOML file of settings, with a [sweep] table.")
]
_Data = Annotated[str | None, Argument(metavar="[DATA]", help=options.DATA_HELP)]
_Storage = Annotated[
    str | None,
    Option(metavar="URL", help="postgresql://USER@HOST/DATABASE, to share it between machines."),
]
_Name = Annotated[str | None, Option(metavar="TEXT", help="Tells apart two sweeps of one recipe.")]
_Out = Annotated[Path | None, Option(metavar="FOLDER", help="Default: a folder in ./sweeps.")]


def sweep(
    recipe: _Recipe,
    data: _Data = None,
    model: options.Model = None,
    size: options.Size = None,
    seed: options.Seed = None,
    storage: _Storage = None,
    name: _Name = None,
    tensorboard: options.TensorBoard = None,
    out: _Out = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Try many settings, and rank them. Repeat the command to resume, or to add a worker."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        with screen.showing_failed_result(_render):
            result = edgecnn.sweep(
                data,
                recipe=recipe,
                model=model,
                size=size,
                seed=seed,
                storage=storage,
                name=name,
                tensorboard=tensorboard,
                out=out,
            )
        screen.show(result, _render)


def _render(console: "Console", result: "SweepResult") -> None:
    from edgecnn.cli.summaries import show_assessment, show_next
    from edgecnn.cli.tables import print_table
    from edgecnn.reports.sweep import RANKED_BY, stage_table
    from edgecnn.runtime.text import described, percent, shell_path

    for stage in (stage for stage in result.stages if stage.trials):
        console.print()
        print_table(console, stage_table(stage))
    console.print(f"\nTrials are ranked by {RANKED_BY[result.rank_by]}, on validation photos.")
    if result.winner and result.full_run and not result.full_run.why:
        winner = described(result.winner.picks)
        score = percent(result.full_run.accuracy)
        console.print(f"The winner is {winner}. Its full run scores {score}.")
        if not result.run:
            console.print(f"Another worker has that run, in {result.full_run.folder}.")
    if result.assessment:
        show_assessment(console, result.assessment)
    console.print(f"\nWrote {result.report}.")
    if result.run:
        show_next(console, f"export {shell_path(result.run)} --int8", result.assessment)
