"""`edgecnn cache`"""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.cache import CacheResult


class Action(StrEnum):
    SHOW = "show"
    TRIM = "trim"
    CLEAR = "clear"


def cache(
    action: Annotated[
        Action,
        Argument(
            metavar="[show|trim|clear]",
            help="List it, bring it under its limit (EDGECNN_CACHE_SIZE), or empty it.",
        ),
    ] = Action.SHOW,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Show or clear the cache of decoded photos, unpacked zips and downloads."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        screen.show(edgecnn.cache(action.value), _render)


def _render(console: "Console", result: "CacheResult") -> None:
    from edgecnn.cli.tables import print_table
    from edgecnn.runtime.text import file_size

    rows = [["Entry", "Size", "Last used"]]
    for entry in result.entries:
        name = f"{entry.name}\n  from {entry.source}" if entry.source else entry.name
        last_used = "in use" if entry.in_use else f"{entry.last_used.astimezone():%Y-%m-%d %H:%M}"
        rows.append([name, file_size(entry.bytes), last_used])
    if result.entries:
        print_table(console, rows, left=(0, 2))
        console.print()
    if result.freed_bytes is not None:
        console.print(f"Freed {file_size(result.freed_bytes)}.")
        if any(entry.in_use for entry in result.entries):
            console.print("Entries that running commands are using were kept.")
    size = f"holds {file_size(result.bytes)}" if result.entries else "is empty"
    console.print(f"{result.folder} {size}. Its limit is {file_size(result.limit_bytes)}.")
    if result.entries and result.freed_bytes is None:
        console.print("`edgecnn cache clear` empties it, and EDGECNN_CACHE_SIZE sets the limit.")
