from typing import Annotated

from typer import Option

from edgecnn.cli import options
from edgecnn.cli.terminal import terminal


def export(
    run: options.RunFolder = None,
    int8: Annotated[bool, Option("--int8", help="Write the int8 file beside the float.")] = False,
    max_drop: options.MaxDrop = None,
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="Where the photos are, if they moved.")
    ] = None,
    recipe: options.Recipe = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Write .tflite files and verify their accuracy."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.cli.summaries import show_export
        from edgecnn.settings import load_recipe
        from edgecnn.workflows import export as workflow

        given = load_recipe(recipe, export={"max_drop": max_drop})
        screen.show(workflow.export(run, given.export, int8=int8, data=data), show_export)
