"""Let a caller follow the training loop, as TensorBoard and a sweep's early stopping do."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from edgecnn.runs.records import Epoch


class Callback:
    def after_step(self) -> None: ...

    def after_epoch(self, epoch: Epoch) -> None:
        """Its checkpoint has been saved."""


active_callbacks: ContextVar[tuple[Callback, ...]] = ContextVar("watchers", default=())


@contextmanager
def using_callback(watcher: Callback) -> Iterator[None]:
    token = active_callbacks.set((*active_callbacks.get(), watcher))
    try:
        yield
    finally:
        active_callbacks.reset(token)
