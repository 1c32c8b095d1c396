"""TensorBoard's logs: each epoch's figures, and a profiler's trace of a few steps."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import keras

from edgecnn.runs.records import Epoch
from edgecnn.training.callbacks import Callback, using_callback

# The first steps only compile.
_TRACE_FROM = 2
_TRACE_TO = 7


@contextmanager
def log_to_tensorboard(folder: Path | None) -> Iterator[None]:
    """Log all training within this block to `folder`, unless that is None."""
    if folder is None:
        yield
        return
    from tensorboard.summary import Writer  # it needs an extra

    with ExitStack() as stack:
        writer = Writer(str(folder))
        stack.callback(writer.close)
        with using_callback(_Logger(folder, writer, stack.enter_context(ExitStack()))):
            yield


class _Logger(Callback):
    def __init__(self, folder: Path, writer: Any, tracing: ExitStack) -> None:
        self._folder = folder
        self._writer = writer
        self._tracing = tracing
        self._steps = 0

    def after_step(self) -> None:
        self._steps += 1
        if self._steps == _TRACE_FROM:
            self._tracing.enter_context(_profiler(str(self._folder)))
        elif self._steps == _TRACE_TO:
            self._tracing.close()

    def after_epoch(self, epoch: Epoch) -> None:
        usage = vars(epoch.usage) if epoch.usage else {}
        scores = {**epoch.metrics, "learning_rate": epoch.learning_rate}
        for group, figures in (("epoch", scores), ("resources", usage)):
            for name, value in figures.items():
                if value is not None:
                    self._writer.add_scalar(f"{group}/{name}", value, epoch.number)
        self._writer.flush()


def _profiler(folder: str) -> AbstractContextManager[Any]:
    profiler: AbstractContextManager[Any]
    if keras.backend.backend() == "jax":
        import jax

        profiler = jax.profiler.trace(folder)
    elif keras.backend.backend() == "torch":
        import torch

        handler = torch.profiler.tensorboard_trace_handler(folder)
        profiler = torch.profiler.profile(on_trace_ready=handler)
    else:
        import tensorflow as tf

        profiler = tf.profiler.experimental.Profile(folder)
    return profiler
