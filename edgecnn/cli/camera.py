"""`edgecnn camera`"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.camera import CameraResult

_MOST_CLASSES_NAMED = 10
_SECONDS_BETWEEN_REDRAWS = 0.1


def camera(
    model: options.ModelFile,
    detector: Annotated[
        Path | None, Option(metavar="MODEL", help="Find objects with this, and classify each.")
    ] = None,
    min_score: options.MinScore = None,
    source: options.Source = "auto",
    smooth: options.Smooth = None,
    device: options.Device = "local",
    threads: options.SavedThreads = None,
    web: Annotated[bool, Option("--web", help="Serve a live page, on this machine only.")] = False,
    port: Annotated[int | None, Option(metavar="N", help="The page's port. Default: 8000.")] = None,
    listen: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Serve the page to others too, behind a token: 0.0.0.0."),
    ] = None,
    log: Annotated[
        Path | None, Option(metavar="FILE", help="Append a JSON line for each frame.")
    ] = None,
    save_unsure: Annotated[
        Path | None, Option(metavar="DIR", help="Keep the unsure frames, for retraining.")
    ] = None,
    save_limit: Annotated[
        str | None,
        Option(metavar="BYTES", help="The most that folder may hold. Default: 200MB."),
    ] = None,
    frames: Annotated[int | None, Option(metavar="N", help="Stop after this many frames.")] = None,
    labels: options.Labels = None,
    pixel_range: options.PixelRange = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Run a model on a camera, a stream, a video or a folder of images, live."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        with _live_line(screen.status) as show:
            result = edgecnn.camera(
                model,
                detector=detector,
                min_score=min_score,
                source=source,
                smooth=smooth,
                device=device,
                threads=threads,
                frames=frames,
                log=log,
                save_unsure=save_unsure,
                save_limit=save_limit,
                web=web,
                port=port,
                listen=listen,
                labels=labels,
                pixel_range=pixel_range,
                on_frame=show,
            )
        screen.show(result, _render)


@contextmanager
def _live_line(console: "Console") -> Iterator[Callable[[dict[str, Any], float | None], None]]:
    """Print a line for each event. On a terminal, also redraw one line with the latest answer."""
    from rich.live import Live
    from rich.text import Text

    from edgecnn.live.answers import answer_text, event_text
    from edgecnn.text import milliseconds

    live = Live(console=console, auto_refresh=False, transient=True)
    next_redraw = 0.0

    def show(frame: dict[str, Any], fps: float | None) -> None:
        nonlocal next_redraw
        is_event = "event" in frame
        is_due = is_event or time.monotonic() >= next_redraw
        if console.is_terminal and is_due and not frame["outvoted"]:
            next_redraw = time.monotonic() + _SECONDS_BETWEEN_REDRAWS
            has_score = not frame["unsure"] and "objects" not in frame
            score = f" {frame['score']:.0%}" if has_score else ""
            inference = milliseconds(frame["ms"]["inference"])
            figures = f"{score}  {fps or 0:.1f} fps  inference {inference} ms"
            live.start()  # not before: ssh may have been asking for a password
            live.update(Text.assemble((answer_text(frame), "bold"), figures), refresh=True)
        if is_event:
            console.print(event_text(frame))

    try:
        yield show
    finally:
        live.stop()


def _render(console: "Console", result: "CameraResult") -> None:
    from edgecnn.text import counted

    counts = result.labels if result.objects is None else result.objects
    parts = [f"{label} {count:,}" for label, count in counts.items()][:_MOST_CLASSES_NAMED]
    if others := sum(list(counts.values())[_MOST_CLASSES_NAMED:]):
        parts.append(f"other classes {others:,}")
    no_answer = "unsure" if result.objects is None else "empty or unsure frames"
    parts.append(f"{no_answer} {result.unsure:,}")
    console.print(f"{counted(result.frames, 'frame')}: {', '.join(parts)}.")
    if result.outvoted:
        console.print(
            f"Smoothing over {result.smooth:g} s outvoted {counted(result.outvoted, 'frame')}, "
            f"which left {counted(result.events, 'event')}. `--smooth 0` reports every change."
        )
    if result.log:
        console.print(f"Wrote {result.log}.")
    if result.saved:
        console.print(
            f"Saved {counted(result.saved, 'unsure photo')}. Label them, and train again."
        )
