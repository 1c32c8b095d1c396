"""`edgecnn fetch`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.fetch import FetchResult


def fetch(
    device: options.Device,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: ./fetched.")] = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Move the frames that a board's service was unsure of into folders, to label them."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        screen.show(edgecnn.fetch(device=device, out=out), _render)


def _render(console: "Console", result: "FetchResult") -> None:
    from edgecnn.runtime.text import counted, shell_path

    repeats = f" Left out {counted(result.repeats, 'repeat')}." if result.repeats else ""
    if not result.photos:
        console.print(f"{result.device} has no new unsure photos.{repeats}")
        return
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in result.reasons.items())
    console.print(
        f"Moved {counted(sum(result.photos.values()), 'photo')} from {result.device} to "
        f"{result.folder}: {reasons}.{repeats}\n"
        "Each is in the folder of the model's guess, which is often wrong. Move it to its true "
        "class, or delete it."
    )
    console.print(f"Next: edgecnn train PHOTOS {shell_path(result.folder)}", style="bold")
