"""Run a model whose weights no longer change, such as a teacher, in whatever is fastest.

On a CPU, LiteRT needs about half of the time that TensorFlow does, and takes seconds to set up.
"""

import contextlib
import io
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import Lock
from typing import TypeAlias

import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from edgecnn.graph.graph import Array
from edgecnn.runtime.preprocessing import Pixels
from edgecnn.runtime.quiet_load import quiet_load
from edgecnn.training.data_parallel import trains_on_gpu

# From (photos, height, width, 3) pixels to (photos, outputs).
Forward: TypeAlias = Callable[[Pixels], Array]

# Below this many multiply-accumulates in all, converting takes longer than it saves.
_MACS_WORTH_CONVERTING = 4e11
_MOST_THREADS = 16


def frozen_forward(model: keras.Model, total_macs: float, *, int8_weights: bool = False) -> Forward:
    """Return a function that runs a model with one output on a batch, from any thread.

    `total_macs` is about the work of all the calls together. `int8_weights` allows dynamic-range
    quantization, which makes a transformer three times as fast and a small CNN slower.
    """
    if can_use_litert() and total_macs >= _MACS_WORTH_CONVERTING:
        return _LiteRtForward(_convert(model, int8_weights=int8_weights))
    lock = Lock()

    def in_keras(pixels: Pixels) -> Array:
        with lock:
            return np.array(model.predict_on_batch(pixels.astype(np.float32)), np.float32)

    return in_keras


def can_use_litert() -> bool:
    """Only TensorFlow can convert a model, and a GPU is faster than LiteRT."""
    return keras.backend.backend() == "tensorflow" and not trains_on_gpu()


def _convert(model: keras.Model, *, int8_weights: bool) -> bytes:
    import tensorflow as tf

    from edgecnn.graph.frozen import freeze

    frozen = freeze(lambda image: model(image, training=False), model.input.shape[1:])
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    if int8_weights:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    with contextlib.redirect_stdout(io.StringIO()):
        return bytes(converter.convert())


class _LiteRtForward:
    """Shares a batch between interpreters of one thread each, which never wait for one another."""

    def __init__(self, flatbuffer: bytes) -> None:
        self._count = min(_MOST_THREADS, os.cpu_count() or 1)
        self._idle: SimpleQueue[Interpreter] = SimpleQueue()
        with quiet_load():
            for _ in range(self._count):
                interpreter = Interpreter(model_content=flatbuffer)
                interpreter.allocate_tensors()
                self._idle.put(interpreter)
        self._input = interpreter.get_input_details()[0]["index"]
        self._output = interpreter.get_output_details()[0]["index"]
        self._threads = ThreadPoolExecutor(self._count)

    def __call__(self, pixels: Pixels) -> Array:
        parts = np.array_split(pixels, min(len(pixels), self._count))
        return np.concatenate([row for rows in self._threads.map(self._run, parts) for row in rows])

    def _run(self, pixels: Pixels) -> list[Array]:
        interpreter = self._idle.get()
        rows = []
        try:
            for photo in pixels:
                interpreter.tensor(self._input)()[0] = photo
                interpreter.invoke()
                rows.append(interpreter.get_tensor(self._output))
        finally:
            self._idle.put(interpreter)
        return rows
