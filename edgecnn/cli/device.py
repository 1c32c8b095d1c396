"""`edgecnn device`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.devices import DeviceCheck, DeviceList, DeviceSetup

app = typer.Typer(
    help="Name, check and set up boards.", no_args_is_help=True, rich_markup_mode=None
)

Name = Annotated[str, Argument(metavar="NAME", help="What --device calls the board.")]


@app.command()
def add(
    name: Name,
    host: Annotated[str, Argument(metavar="HOST", help="USER@HOST, or an SSH config alias.")],
    ssh_config: Annotated[
        Path | None, Option(metavar="FILE", help="An SSH config to use instead of your own.")
    ] = None,
    python: Annotated[
        str, Option(metavar="PATH", help="The board's Python that has the interpreter.")
    ] = "python3",
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Save a board under a name."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        screen.show(
            edgecnn.add_device(name, host, ssh_config=ssh_config, python=python),
            lambda console, _: console.print(
                f"Saved {name} as {host}.\nNext: edgecnn device check {name}"
            ),
        )


@app.command("list")
def list_(as_json: options.Json = False, verbose: options.Verbose = False) -> None:
    """Show the saved boards."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        screen.show(edgecnn.list_devices(), _render_list)


@app.command()
def check(name: Name, as_json: options.Json = False, verbose: options.Verbose = False) -> None:
    """Report what a board has, and the fix for each problem."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        with screen.showing_failed_result(_render_check):
            result = edgecnn.check_device(name)
        screen.show(result, _render_check)


@app.command()
def setup(
    name: Name,
    wheels: Annotated[
        Path | None,
        Option(metavar="DIR", help="Take the wheels from here."),
    ] = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Install what a board lacks, in a venv of its own. The board needs no internet."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        screen.show(edgecnn.setup_device(name, wheels=wheels), _render_setup)


@app.command()
def remove(name: Name, as_json: options.Json = False, verbose: options.Verbose = False) -> None:
    """Forget a board."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        screen.show(
            edgecnn.remove_device(name), lambda console, _: console.print(f"Removed {name}.")
        )


def _render_list(console: "Console", result: "DeviceList") -> None:
    from edgecnn.cli.tables import print_table

    if not result.devices:
        console.print("No board is saved. Next: edgecnn device add pi USER@HOST")
        return
    rows = [[d.name, d.host or "", d.python, str(d.ssh_config or "")] for d in result.devices]
    print_table(console, [["Name", "Host", "Python", "SSH config"], *rows], left=range(4))


def _render_check(console: "Console", result: "DeviceCheck") -> None:
    width = max(len(check.subject) for check in result.checks)
    for check in result.checks:
        console.print(f"{check.subject:<{width}}  {check.found}")
        if check.problem:
            console.print(f"{'':<{width}}  {check.problem} {check.fix}", style="yellow")
    if result.ready:
        console.print(f"\n{result.name} is ready.", style="green")
        console.print(f"Next: edgecnn bench --device {result.name}", style="bold")


def _render_setup(console: "Console", result: "DeviceSetup") -> None:
    for wheel in result.installed:
        console.print(f"Installed {wheel}.")
    console.print(f"{result.name} has all that it needs, in {result.python}.")
    console.print(f"Next: edgecnn device check {result.name}", style="bold")
