"""Measure one model file in this process: load time, latency, answers and memory."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecnn.runtime.decoding import DECODERS
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import ImageModel, TfliteModel, find_interpreter
from edgecnn.runtime.machine import peak_rss_bytes
from edgecnn.runtime.timing import time_calls


def measure(
    model_path: str, threads: int, scoring: dict[str, Any] | None, advance: Callable[[], None]
) -> dict[str, Any]:
    """`scoring` names a file of preprocessed photos, their shape, the pixel range and the task."""
    find_interpreter()  # its import is no part of the model's load time
    start = time.perf_counter()
    model = TfliteModel(model_path, threads)
    load_ms = 1000 * (time.perf_counter() - start)

    _fill_inputs(model)
    try:
        samples_ms = time_calls(model.invoke)
    except RuntimeError as error:
        raise InputError(f"{model.name} loads but does not run: {error}") from error

    answers = []
    if scoring:
        runner = ImageModel(model, scoring["pixel_range"])
        for pixels in _read_photos(Path(scoring["photos"]), scoring["shape"]):
            answers.append(DECODERS[scoring["task"]](runner.run(pixels)))
            advance()
    return {
        "load_ms": load_ms,
        "samples_ms": samples_ms,
        "answers": answers,
        "peak_rss_bytes": peak_rss_bytes(),
        "runtime": model.runtime,
        "delegate": model.delegate,
    }


def _fill_inputs(model: TfliteModel) -> None:
    for position, details in enumerate(model.inputs):
        values = np.zeros(details["shape"], details["dtype"])
        # Wider integers are usually indices, for which only zero is sure to be in range.
        if values.dtype.kind == "f" or values.itemsize == 1:
            values[...] = np.resize(np.arange(127, dtype=np.uint8), values.shape)
        model.set_input(values, position)


def _read_photos(path: Path, shape: list[int]) -> Iterator[NDArray[np.uint8]]:
    """One at a time, so that the peak memory is the model's and not the data's."""
    with path.open("rb") as stream:
        while content := stream.read(int(np.prod(shape))):
            yield np.frombuffer(content, np.uint8).reshape(shape)
