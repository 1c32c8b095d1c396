from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.devices import DeviceCheck, DeviceList

app = typer.Typer(help="Name and check boards.", no_args_is_help=True, rich_markup_mode=None)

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
        from edgecnn.workflows.devices import add_device

        screen.show(
            add_device(name, host, ssh_config=ssh_config, python=python),
            lambda out, _: out.print(f"Saved {name} as {host}.\nNext: edgecnn device check {name}"),
        )


@app.command("list")
def list_(as_json: options.Json = False, verbose: options.Verbose = False) -> None:
    """Show the saved boards."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.workflows.devices import list_devices

        screen.show(list_devices(), _render_list)


@app.command()
def check(name: Name, as_json: options.Json = False, verbose: options.Verbose = False) -> None:
    """Connect to a board and see that it can run a model."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.workflows.devices import check_device

        screen.show(check_device(name), _render_check)


@app.command()
def remove(name: Name, as_json: options.Json = False, verbose: options.Verbose = False) -> None:
    """Forget a board."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.workflows.devices import remove_device

        screen.show(remove_device(name), lambda out, _: out.print(f"Removed {name}."))


def _render_list(console: "Console", result: "DeviceList") -> None:
    from edgecnn.cli.display import print_table

    if not result.devices:
        console.print("No board is saved. Next: edgecnn device add pi USER@HOST")
        return
    lines = [[d.name, d.host or "", d.python, str(d.ssh_config or "")] for d in result.devices]
    print_table(console, [["Name", "Host", "Python", "SSH config"], *lines], left=range(4))


def _render_check(console: "Console", result: "DeviceCheck") -> None:
    machine = result.device
    console.print(
        f"{result.name} is ready: {machine.model}, {machine.machine}, {machine.bits}-bit Python "
        f"{machine.python}, NumPy {result.numpy}, {result.runtime}.\n"
        f"Next: edgecnn bench --device {result.name}"
    )
