"""Let a caller follow the training loop, as TensorBoard and a sweep's early stopping do."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from edgecnn.runs.records import Epoch


class Callback:
    """Hooks that `fit` calls. A subclass overrides those that it needs."""

    def after_step(self) -> None:
        """Run after each batch."""

    def after_epoch(self, epoch: Epoch) -> None:
        """Run after each epoch, once its checkpoint has been saved."""


active_callbacks: ContextVar[tuple[Callback, ...]] = ContextVar("active_callbacks", default=())


@contextmanager
def using_callback(callback: Callback) -> Iterator[None]:
    """Have every `fit` within this block call the callback."""
    token = active_callbacks.set((*active_callbacks.get(), callback))
    try:
        yield
    finally:
        active_callbacks.reset(token)
