"""Progress of long work. Silent, unless the caller installs a display as the CLI does."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TypeAlias

Advance: TypeAlias = Callable[[int], None]
Display: TypeAlias = Callable[[str, int | None], AbstractContextManager[Advance]]

display: ContextVar[Display | None] = ContextVar("display", default=None)


def working(label: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """Show `label` while the block runs. The block reports how many more steps are done."""
    show = display.get()
    return show(label, total) if show else nullcontext(lambda steps: None)
