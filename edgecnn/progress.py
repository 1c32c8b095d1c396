"""Report the progress of long work. It is silent until the command line or the API shows it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TypeAlias

Advance: TypeAlias = Callable[[int], None]
Display: TypeAlias = Callable[[str, int | None], AbstractContextManager[Advance]]

display: ContextVar[Display | None] = ContextVar("display", default=None)


def working(label: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """Show `label` while the block runs. The block reports how many more steps are done."""
    return (display.get() or silent)(label, total)


def silent(label: str, total: int | None) -> AbstractContextManager[Advance]:
    """The display that shows nothing."""
    return nullcontext(lambda steps: None)
