"""The `edgecnn` command."""

from typing import Annotated

import typer

from edgecnn import __version__
from edgecnn.cli import (
    audit,
    bench,
    cache,
    camera,
    compare,
    deploy,
    device,
    export,
    fetch,
    models,
    predict,
    pretrain,
    report,
    run,
    sweep,
    train,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's help pages double the start-up time
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    run.run,
    audit.audit,
    train.train,
    export.export,
    bench.bench,
    compare.compare,
    predict.predict,
    camera.camera,
    deploy.deploy,
    fetch.fetch,
    pretrain.pretrain,
    sweep.sweep,
    report.report,
    models.models,
    cache.cache,
):
    app.command()(command)
app.add_typer(device.app, name="device")


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"edgecnn {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """From a folder of photos to a verified int8 model, benchmarked on a Raspberry Pi or Jetson.

    Start with `edgecnn run PHOTOS`, or with `edgecnn run` alone for the built-in digits.
    """


def main() -> None:
    app(prog_name="edgecnn")
