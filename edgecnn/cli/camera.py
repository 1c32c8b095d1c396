import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from edgecnn.cli import options
from edgecnn.cli.terminal import terminal
from edgecnn.runtime.camera.smoothing import DEFAULT_SMOOTH

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.camera import CameraResult

Smooth = Annotated[
    float | None,
    Option(
        metavar="SECONDS",
        help=f"The frames of this long vote on the answer. Default: {DEFAULT_SMOOTH}. 0: off. "
        "Separate photos never vote.",
    ),
]

_MOST_CLASSES_NAMED = 10


def camera(
    model: options.ModelFile,
    detector: Annotated[
        Path | None, Option(metavar="MODEL", help="Find objects with this, and classify each.")
    ] = None,
    min_score: options.MinScore = None,
    source: options.Source = "auto",
    smooth: Smooth = None,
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
        from edgecnn.workflows import camera as workflow

        with _live_line(screen.status) as show:
            result = workflow.camera(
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
                listen=listen,
                port=port,
                labels=labels,
                pixel_range=options.parse_pixel_range(pixel_range),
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

    live, due = Live(console=console, auto_refresh=False, transient=True), 0.0

    def show(sighting: dict[str, Any], fps: float | None) -> None:
        nonlocal due
        is_event = "event" in sighting
        is_due = is_event or time.monotonic() >= due
        if console.is_terminal and is_due and not sighting["outvoted"]:
            due = time.monotonic() + 0.1
            has_score = not sighting["unsure"] and "objects" not in sighting
            score = f" {sighting['score']:.0%}" if has_score else ""
            inference = milliseconds(sighting["ms"]["inference"])
            figures = f"{score}  {fps or 0:.1f} fps  inference {inference} ms"
            live.start()  # not before: ssh may have been asking for a password
            live.update(Text.assemble((answer_text(sighting), "bold"), figures), refresh=True)
        if is_event:
            console.print(event_text(sighting))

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
    counts = [f"{label} {count:,}" for label, count in seen.items()][:_MOST_CLASSES_NAMED]
    if others := sum(list(seen.values())[_MOST_CLASSES_NAMED:]):
        counts.append(f"other classes {others:,}")
    console.print(
        f"{counted(result.frames, 'frame')}: {', '.join([*counts, f'{rest} {result.unsure:,}'])}."
    )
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
