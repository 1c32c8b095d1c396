"""The commands that run exported models, here or on a board, and those that manage boards.

`device` is "local", a saved board's name or USER@HOST. A model is a .tflite file or a run. For a
file that does not describe itself, `labels` is a file of class names, and `pixel_range` the input
values of black and white.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from edgecnn.api.arguments import command
from edgecnn.api.values import (
    Count,
    PathLike,
    Paths,
    PixelRange,
    Points,
    Port,
    SustainMinutes,
    Threads,
    as_path,
    as_paths,
    as_text,
    read_bytes,
    read_fraction,
    read_milliseconds,
    read_pixel_range,
    read_thread_counts,
    refuse,
)
from edgecnn.runtime.errors import InputError

if TYPE_CHECKING:
    from edgecnn.devices.saved import Device
    from edgecnn.workflows.bench import BenchResult
    from edgecnn.workflows.camera import CameraResult
    from edgecnn.workflows.compare import CompareResult
    from edgecnn.workflows.deploy import DeployResult
    from edgecnn.workflows.devices import DeviceCheck, DeviceList, DeviceSetup
    from edgecnn.workflows.fetch import FetchResult
    from edgecnn.workflows.predict import PredictResult


@command()
def bench(
    *targets: Paths,
    device: str | Sequence[str] = "local",
    data: PathLike | None = None,
    threads: int | str | Sequence[int | str] = 1,
    sustain: SustainMinutes | None = None,
    profile: bool = False,
    limit: Count | None = None,
    min_accuracy: float | str | None = None,
    min_recall: float | str | None = None,
    latency: float | str | None = None,
    max_size: float | str | None = None,
    labels: PathLike | None = None,
    pixel_range: PixelRange | None = None,
    out: PathLike | None = None,
) -> BenchResult:
    """Measure the accuracy, latency and memory of runs or .tflite files on one device or several.

    They are scored on at most `limit` photos of `data`, by default the run's test split. Several
    `threads`, such as "1-4", find the best count. `sustain` then runs for that many minutes, and
    `profile` times each op. Raise `GateError`, whose `result` holds the figures, if a model misses
    `min_accuracy`, `min_recall`, a p95 `latency` in milliseconds or a `max_size` such as "1MB".
    """
    from edgecnn.benchmark.limits import Limits
    from edgecnn.workflows import bench as workflow

    if not device:
        refuse("device", device, "local, a saved device or USER@HOST")
    limits = Limits(
        min_accuracy=read_fraction("min_accuracy", min_accuracy),
        min_recall=read_fraction("min_recall", min_recall),
        latency_ms=read_milliseconds("latency", latency),
        max_bytes=read_bytes("max_size", max_size),
    )
    return workflow.bench(
        as_paths(targets),
        device=device,
        data=as_text(data),
        threads=read_thread_counts(threads),
        sustain_minutes=sustain,
        profile=profile,
        limit=limit,
        limits=limits,
        labels=as_path(labels),
        pixel_range=read_pixel_range(pixel_range),
        out=as_path(out),
    )


@command()
def compare(
    old: PathLike,
    new: PathLike,
    *,
    data: PathLike | None = None,
    max_drop: Points = 0,
    device: str = "local",
    threads: Threads = 1,
    limit: Count | None = None,
    labels: PathLike | None = None,
    pixel_range: PixelRange | None = None,
    out: PathLike | None = None,
) -> CompareResult:
    """Score two models on the same unseen photos, and write the page `out`.

    Raise `GateError` if `new` is worse beyond chance, by more than `max_drop` percentage points.
    """
    from edgecnn.workflows import compare as workflow

    return workflow.compare(
        as_path(old),
        as_path(new),
        data=as_text(data),
        max_drop=max_drop,
        device=device,
        threads=threads,
        limit=limit,
        labels=as_path(labels),
        pixel_range=read_pixel_range(pixel_range),
        out=as_path(out),
    )


@command()
def predict(
    model: PathLike,
    *images: Paths,
    save: PathLike | None = None,
    explain: bool = False,
    min_score: float | str | None = None,
    threads: Threads = 1,
    labels: PathLike | None = None,
    pixel_range: PixelRange | None = None,
) -> PredictResult:
    """Classify photos, or find the objects in them. `images` are files or folders.

    `save` is a folder for copies with the answers drawn on them, and `explain` adds a class
    activation map to each. For arrays, use `Classifier`.
    """
    from edgecnn.workflows import predict as workflow

    if not (paths := as_paths(images)):
        raise InputError("There are no photos to predict. Give image files, or folders of them.")
    return workflow.predict(
        as_path(model),
        paths,
        save=as_path(save),
        explain=explain,
        min_score=read_fraction("min_score", min_score),
        threads=threads,
        labels=as_path(labels),
        pixel_range=read_pixel_range(pixel_range),
    )


@command()
def camera(
    model: PathLike,
    *,
    detector: PathLike | None = None,
    min_score: float | str | None = None,
    source: PathLike | int = "auto",
    smooth: float | None = None,
    device: str = "local",
    threads: Threads | None = None,
    web: bool = False,
    port: Port | None = None,
    listen: str | None = None,
    log: PathLike | None = None,
    save_unsure: PathLike | None = None,
    save_limit: float | str | None = None,
    exec: str | None = None,
    webhook: str | None = None,
    mqtt: str | None = None,
    on: str | Sequence[str] | None = None,
    frames: Count | None = None,
    labels: PathLike | None = None,
    pixel_range: PixelRange | None = None,
    on_frame: Callable[[dict[str, Any], float | None], None] | None = None,
) -> CameraResult:
    """Run a model on a camera, a stream, a video or a folder, until it ends or `frames` are done.

    `on_frame(frame, fps)` is called with each frame's result, which is also what `log` gets as a
    JSON line. The frames of the last `smooth` seconds vote on the answer. With a `detector`,
    `model` classifies each object that it finds. `web` serves a live page. Each event, or each
    with a label in `on`, runs the command `exec` and goes to the URLs `webhook` and `mqtt`.
    """
    from edgecnn.workflows import camera as workflow

    return workflow.camera(
        as_path(model),
        detector=as_path(detector),
        min_score=read_fraction("min_score", min_score),
        source=str(source),  # `~` is left alone, since it may mean the board's home
        smooth=smooth,
        device=device,
        threads=threads,
        web=web,
        port=port,
        listen=listen,
        log=as_path(log),
        save_unsure=as_path(save_unsure),
        save_limit=read_bytes("save_limit", save_limit),
        exec=exec,
        webhook=webhook,
        mqtt=mqtt,
        on=on,
        frames=frames,
        labels=as_path(labels),
        pixel_range=read_pixel_range(pixel_range),
        on_frame=on_frame or (lambda frame, fps: None),
    )


@command()
def deploy(
    model: PathLike | None = None,
    *,
    device: str,
    rollback: bool = False,
    service: bool = False,
    detector: PathLike | None = None,
    min_score: float | str | None = None,
    source: PathLike | int = "auto",
    smooth: float | None = None,
    web: bool = False,
    port: Port | None = None,
    listen: str | None = None,
    log: PathLike | None = None,
    save_unsure: PathLike | None = None,
    save_limit: float | str | None = None,
    exec: str | None = None,
    webhook: str | None = None,
    mqtt: str | None = None,
    on: str | Sequence[str] | None = None,
    threads: Threads | None = None,
    labels: PathLike | None = None,
    pixel_range: PixelRange | None = None,
) -> DeployResult:
    """Put a model on a board, test it there, and switch to it.

    `service` installs a systemd unit that runs it with the options of `camera`, whose paths are
    then on the board. `rollback` returns to the model that was deployed before.
    """
    from edgecnn.workflows import deploy as workflow

    return workflow.deploy(
        as_path(model),
        device,
        rollback=rollback,
        service=service,
        detector=as_path(detector),
        min_score=read_fraction("min_score", min_score),
        source=str(source),
        smooth=smooth,
        web=web,
        port=port,
        listen=listen,
        log=log,
        save_unsure=save_unsure,
        save_limit=read_bytes("save_limit", save_limit),
        exec=exec,
        webhook=webhook,
        mqtt=mqtt,
        on=on,
        threads=threads,
        labels=as_path(labels),
        pixel_range=read_pixel_range(pixel_range),
    )


@command()
def fetch(*, device: str, out: PathLike | None = None) -> FetchResult:
    """Move the frames that a board's service was unsure of into a folder for each guessed class."""
    from edgecnn.workflows import fetch as workflow

    return workflow.fetch(device, as_path(out))


@command()
def add_device(
    name: str, host: str, *, ssh_config: PathLike | None = None, python: str = "python3"
) -> Device:
    """Save the board at `host`, which is USER@HOST or an SSH config alias, under a name."""
    from edgecnn.workflows import devices

    return devices.add_device(name, host, ssh_config=as_path(ssh_config), python=python)


@command()
def list_devices() -> DeviceList:
    """List the saved boards."""
    from edgecnn.workflows import devices

    return devices.list_devices()


@command()
def check_device(name: str) -> DeviceCheck:
    """Report what a board has. Raise `MachineError`, with the fix, if it cannot run a model."""
    from edgecnn.workflows import devices

    return devices.check_device(name)


@command()
def setup_device(name: str, *, wheels: PathLike | None = None) -> DeviceSetup:
    """Install what a saved board lacks, from wheels that are fetched here or are in `wheels`."""
    from edgecnn.workflows import devices

    folder = as_path(wheels)
    if folder and not folder.is_dir():
        refuse("wheels", wheels, "a folder")
    return devices.setup_device(name, wheels=folder)


@command()
def remove_device(name: str) -> DeviceList:
    """Forget a saved board, and list those that remain."""
    from edgecnn.workflows import devices

    return devices.remove_device(name)
