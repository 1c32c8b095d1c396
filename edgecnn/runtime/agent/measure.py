"""Measure one model file in this process: load time, latency, answers and memory."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecnn.runtime.agent.jobs import send_event
from edgecnn.runtime.agent.sensors import seconds_for_a_power_reading
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.interpreter import ImageModel, ModelLoadError, TfliteModel, find_interpreter
from edgecnn.runtime.machine import peak_rss_bytes
from edgecnn.runtime.postprocessing import DECODERS
from edgecnn.runtime.timing import interleaved_medians_ms, summarise_latency, time_calls

FRAME_SIZE = (640, 480)
FRAME_FILE = "frame.rgb"

_SUSTAINED_PERIODS = 120
_UPGRADE = "Upgrade the device's interpreter."


def measure(
    model: str,
    threads: int,
    share: float,
    scoring: dict[str, Any] | None,
    frames: dict[str, Any] | None,
    display_name: str | None = None,
) -> dict[str, Any]:
    """Time a model for this process's `share` of a whole timing, and score it if asked to.

    `scoring` names a file of preprocessed photos, their shape, the pixel range and the task.
    With `frames`, which are the options of `open_model`, whole frames are timed too.
    `display_name` is what errors call the model.
    """
    find_interpreter()  # its import is no part of the model's load time
    # The caller has loaded this file itself, so a failure here is the device's.
    name = display_name or model
    start = time.perf_counter()
    try:
        loaded = TfliteModel(model, threads)
    except ModelLoadError as error:
        raise MachineError(
            f"{error.runtime} cannot load {name}: {error.reason}. {_UPGRADE}"
        ) from error
    load_ms = 1000 * (time.perf_counter() - start)

    _fill_inputs(loaded)
    try:
        samples_ms = time_calls(loaded.invoke, share=share)
    except RuntimeError as error:
        raise MachineError(f"{name} loads but does not run: {error}. {_UPGRADE}") from error
    began = time.time() - sum(samples_ms) / 1000
    # A tiny model is done before the sensors have been read once.
    until = began + seconds_for_a_power_reading()
    while time.time() < until:
        loaded.invoke()
    end = time.time()

    answers = []
    if scoring:
        runner = ImageModel(loaded, scoring["pixel_range"])
        for pixels in read_photos(Path(scoring["photos"]), scoring["shape"]):
            answers.append(DECODERS[scoring["task"]](runner.run(pixels), loaded.card))
            send_event(1)
    return {
        "load_ms": load_ms,
        "samples_ms": samples_ms,
        "timed": (began, end),
        "answers": answers,
        "peak_rss_bytes": peak_rss_bytes(),
        "runtime": loaded.runtime,
        "delegate": loaded.delegate,
        "frames_ms": [] if frames is None else _time_frames(model, threads, share / 2, frames),
    }


def time_interleaved(models: list[str], threads: int, seconds: float) -> list[float]:
    """Time several models in turns, and return the median of each in milliseconds."""
    loaded = [TfliteModel(model, threads) for model in models]
    return interleaved_medians_ms([model.invoke for model in loaded], seconds)


def sustain(model: str, threads: int, seconds: float) -> dict[str, Any]:
    """Run a model without a pause, and summarise its latency in each period of that time."""
    loaded = TfliteModel(model, threads)
    _fill_inputs(loaded)
    loaded.invoke()
    periods = []
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        began = time.time()
        samples_ms: list[float] = []
        until = min(end, time.monotonic() + max(0.5, seconds / _SUSTAINED_PERIODS))
        while not samples_ms or time.monotonic() < until:
            start = time.perf_counter()
            loaded.invoke()
            samples_ms.append(1000 * (time.perf_counter() - start))
        periods.append({"timed": (began, time.time()), **asdict(summarise_latency(samples_ms))})
        send_event(time.time() - began)
    return {"periods": periods}


def read_photos(path: Path, shape: list[int]) -> Iterator[NDArray[np.uint8]]:
    """Yield raw pictures one at a time, so that the peak memory is the model's."""
    with path.open("rb") as stream:
        while content := stream.read(int(np.prod(shape))):
            yield np.frombuffer(content, np.uint8).reshape(shape)


def _time_frames(model: str, threads: int, share: float, options: dict[str, Any]) -> list[float]:
    """Time the whole path from a frame to its answer: resize, inference and post-processing."""
    from edgecnn.runtime.opening import open_model

    predictor = open_model(model, threads=threads, **options)
    shape = (*FRAME_SIZE[::-1], 3)
    if Path(FRAME_FILE).exists():  # a detector's time depends on how much it finds
        frame = np.fromfile(FRAME_FILE, np.uint8).reshape(shape)
    else:
        frame = np.resize(np.arange(251, dtype=np.uint8), shape)
    return time_calls(lambda: predictor.predict(frame), share=share)


def _fill_inputs(model: TfliteModel) -> None:
    for position, details in enumerate(model.inputs):
        values = np.zeros(details["shape"], details["dtype"])
        # Wider integers are usually indices, for which only zero is sure to be in range.
        if values.dtype.kind == "f" or values.itemsize == 1:
            values[...] = np.resize(np.arange(127, dtype=np.uint8), values.shape)
        model.set_input(values, position)
