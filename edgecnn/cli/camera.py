import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from edgecnn.cli import options
from edgecnn.cli.terminal import terminal
from edgecnn.runtime.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.camera import CameraResult


def camera(
    model: options.ModelFile,
    detector: Annotated[
        Path | None, Option(metavar="MODEL", help="Find objects with this, and classify each.")
    ] = None,
    min_score: options.MinScore = None,
    source: options.Source = "auto",
    device: options.Device = "local",
    threads: options.SavedThreads = None,
    web: Annotated[bool, Option("--web", help="Serve a live page, on this machine only.")] = False,
    port: Annotated[
        int | None, Option(metavar="N", min=0, max=65535, help="The page's. Default: 8000.")
    ] = None,
    listen: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Serve the page to others too, behind a token: 0.0.0.0."),
    ] = None,
    log: Annotated[Path | None, Option(metavar="FILE", help="Add a JSON line a frame.")] = None,
    save_unsure: Annotated[
        Path | None, Option(metavar="DIR", help="Keep the unsure frames, for retraining.")
    ] = None,
    save_limit: Annotated[
        int | None,
        Option(metavar="BYTES", parser=options.byte_count, help="Of that folder. Default: 200MB."),
    ] = None,
    frames: Annotated[int | None, Option(metavar="N", min=1, help="Stop after this many.")] = None,
    labels: options.Labels = None,
    pixel_range: options.PixelRange = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Run a model on a camera, a stream, a video or a folder of images, live."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.live.web import LOOPBACK
        from edgecnn.workflows import camera as workflow

        if not web and (listen or port is not None):
            raise InputError("--port and --listen are for the page. Add --web.")
        with _live_line(screen.status) as show:
            result = workflow.camera(
                model,
                detector=detector,
                min_score=min_score,
                source=source,
                device=device,
                threads=threads,
                frames=frames,
                log=log,
                save_unsure=save_unsure,
                save_limit=workflow.SAVE_LIMIT if save_limit is None else save_limit,
                web=workflow.Web(listen or LOOPBACK, port) if web else None,
                labels=labels,
                pixel_range=options.parse_pixel_range(pixel_range),
                on_frame=show,
            )
        screen.show(result, _render)


@contextmanager
def _live_line(console: "Console") -> Iterator[Callable[[dict[str, Any], float | None], None]]:
    """One line that is redrawn on a terminal. Elsewhere, a line each time the answer changes."""
    from rich.live import Live
    from rich.text import Text

    from edgecnn.text import milliseconds, tallied

    live, due = Live(console=console, auto_refresh=False, transient=True), 0.0

    def show(sighting: dict[str, Any], fps: float | None) -> None:
        nonlocal due
        answer = "unsure" if sighting["smoothed"] is None else sighting["smoothed"]
        if "objects" in sighting:
            answer = tallied(found["label"] for found in sighting["objects"])
        if not console.is_terminal:
            if "event" in sighting:
                console.print(f"Frame {sighting['frame']}: {answer}")
        elif time.monotonic() >= due:
            due = time.monotonic() + 0.1
            figures = (
                f"  {sighting['label']} {sighting['score']:4.0%}  {fps or 0:.1f} fps  "
                f"inference {milliseconds(sighting['ms']['inference'])} ms"
            )
            live.start()  # not before: ssh may have been asking for a password
            live.update(Text.assemble((answer, "bold"), figures), refresh=True)

    try:
        yield show
    finally:
        live.stop()


def _render(console: "Console", result: "CameraResult") -> None:
    from edgecnn.text import counted

    seen, rest = (
        (result.labels, "unsure")
        if result.objects is None
        else (result.objects, "empty or unsure frames")
    )
    counts = [f"{label} {count:,}" for label, count in list(seen.items())[:10]]
    console.print(
        f"{counted(result.frames, 'frame')}: {', '.join([*counts, f'{rest} {result.unsure:,}'])}."
    )
    if result.log:
        console.print(f"Wrote {result.log}.")
    if result.saved:
        console.print(
            f"Saved {counted(result.saved, 'unsure photo')}. Label them, and train again."
        )
