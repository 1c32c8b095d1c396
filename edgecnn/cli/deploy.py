"""`edgecnn deploy`"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.deploy import DeployResult


@options.with_camera_options
def deploy(
    device: options.Device,
    model: Annotated[
        Path | None, Argument(metavar="[MODEL]", help="A .tflite file, or a run.")
    ] = None,
    rollback: Annotated[
        bool, Option("--rollback", help="Return to the model that was deployed before.")
    ] = False,
    service: Annotated[
        bool, Option("--service", help="Install a systemd unit that runs it on the camera.")
    ] = False,
    *,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
    **shared: Any,
) -> None:
    """Put a model on a board, test it there, and switch to it.

    The options that `camera` has too are for --service, and their paths are on the board.
    """
    with terminal(as_json=as_json, verbose=verbose) as screen:
        if not service:  # they may be in the environment for `camera`, and are not meant here
            for name in ("webhook", "mqtt"):
                if shared[name] == os.environ.get(f"EDGECNN_{name.upper()}"):
                    shared[name] = None
        result = edgecnn.deploy(model, device=device, rollback=rollback, service=service, **shared)
        screen.show(result, _render)


def _render(console: "Console", result: "DeployResult") -> None:
    from edgecnn.runtime.agent.service import UNIT
    from edgecnn.runtime.text import counted, shell_path

    test = result.self_test
    service = result.service
    console.print(
        f"The self-test passed in {test.runtime}: on {counted(test.pictures, 'picture')}, the "
        f"scores differ from this machine's by {test.difference:.3f}."
    )
    console.print(
        f"{result.device} now runs {result.name}, with {counted(result.threads, 'thread')}, "
        f"from {result.folder}.",
        style="green",
    )
    if result.previous:
        console.print(f"`--rollback` returns to {result.previous}.")
    if service and service.problem:
        console.print(
            f"{service.unit} is installed, but was not started ({service.problem}). "
            f"On the board, run `systemctl --user restart {UNIT}`.",
            style="yellow",
        )
    elif service:
        console.print(f"{UNIT} is {'running' if service.running else 'stopped'}.")
    if service and service.page:
        console.print(f"The board serves its page at {service.page}")
    if service and not service.starts_at_boot:
        fix = "`sudo loginctl enable-linger $USER`"
        console.print(f"It runs only during a login until you run {fix} there.", style="yellow")
    runtime = " ".join(map(shell_path, (result.python, f"{result.folder}/edgecnn.pyz")))
    next_command = f"journalctl --user-unit {UNIT} -f" if service else f"{runtime} camera"
    console.print(f"Next, on the board: {next_command}", style="bold")
