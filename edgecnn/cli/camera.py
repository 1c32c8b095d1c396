"""`edgecnn camera`"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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


@options.with_camera_options
def camera(
    model: options.ModelFile,
    device: options.Device = "local",
    *,
    frames: Annotated[int | None, Option(metavar="N", help="Stop after this many frames.")] = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
    **shared: Any,
) -> None:
    """Run a model on a camera, a stream, a video or a folder of images, live."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        with _live_line(screen.status) as show:
            result = edgecnn.camera(model, device=device, frames=frames, on_frame=show, **shared)
        screen.show(result, _render)


@contextmanager
def _live_line(console: "Console") -> Iterator[Callable[[dict[str, Any], float | None], None]]:
    """Print a line for each event. On a terminal, also redraw one line with the latest answer."""
    from rich.live import Live
    from rich.text import Text

    from edgecnn.runtime.live.answers import answer_text, event_text
    from edgecnn.runtime.text import milliseconds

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
    from edgecnn.runtime.text import counted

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
