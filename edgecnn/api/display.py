"""Show log lines and progress: bars in a terminal or a notebook, and plain lines elsewhere."""

import html
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from edgecnn.progress import Advance, Display

_SECONDS_BETWEEN_LINES = 30
_REDRAWS_PER_SECOND = 2  # few, since a benchmark may be running on this machine
_ESCAPES = {
    code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\t\n"
}


class _EscapingConsole(Console):
    """Shows control characters as escapes, since in a name they could drive the terminal."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(text.translate(_ESCAPES), **options)


def make_console(stream: TextIO) -> Console:
    """Make a console on which users' text stays text: no markup, emoji codes or added breaks."""
    return _EscapingConsole(
        file=stream,
        width=None if stream.isatty() else 400,
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,
        force_jupyter=False,  # or each line would be an HTML block of its own
    )


class LogLines(logging.Handler):
    """Print progress lines on the `status` console, and warnings and debug lines on `errors`."""

    def __init__(self, status: Console, errors: Console) -> None:
        super().__init__()
        self._status = status
        # On one terminal, only the console that draws the bar can print above it.
        self._errors = status if status.is_terminal and errors.is_terminal else errors

    def emit(self, record: logging.LogRecord) -> None:
        # A file's name may hold characters that the stream's encoding lacks.
        encoding = self._status.encoding
        message = record.getMessage().encode(encoding, "backslashreplace").decode(encoding)
        if record.levelno == logging.INFO:
            self._status.print(message)
        elif record.levelno == logging.DEBUG:
            self._errors.print(message, style="dim")
        else:
            self._errors.print(f"Warning: {message}", style="yellow")


def progress_display(console: Console) -> Display:
    """Choose the way of showing progress that suits where this program runs."""
    if _in_notebook():
        return _NotebookBars().showing
    return partial(_terminal_bar if console.is_terminal else _plain_lines, console)


@contextmanager
def _terminal_bar(console: Console, label: str, total: int | None) -> Iterator[Advance]:
    title = TextColumn("{task.description}", markup=False)
    columns = title, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=_REDRAWS_PER_SECOND
    ) as bar:
        yield partial(bar.advance, bar.add_task(label, total=total))


@contextmanager
def _plain_lines(console: Console, label: str, total: int | None) -> Iterator[Advance]:
    done = 0
    printed_at = time.monotonic()

    def advance(steps: int) -> None:
        nonlocal done, printed_at
        done += steps
        if total and done < total and time.monotonic() - printed_at >= _SECONDS_BETWEEN_LINES:
            console.print(f"{label}: {done / total:.0%}")
            printed_at = time.monotonic()

    yield advance


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@dataclass(eq=False)
class _Bar:
    label: str
    total: int | None
    done: int = 0

    def __str__(self) -> str:
        return f"{self.label}: {self.done / self.total:.0%}" if self.total else self.label

    def as_html(self) -> str:
        amount = f' value="{self.done}" max="{self.total}"' if self.total else ""
        return f"<div><progress{amount}></progress> {html.escape(str(self))}</div>"


class _NotebookBars:
    """HTML progress bars in one output of the cell, which is updated in place without widgets."""

    def __init__(self) -> None:
        self._bars: list[_Bar] = []
        self._output: Any = None  # IPython's DisplayHandle
        self._drawn_at = 0.0

    @contextmanager
    def showing(self, label: str, total: int | None) -> Iterator[Advance]:
        bar = _Bar(label, total)
        self._bars.append(bar)
        self._draw()
        try:
            yield partial(self._advance, bar)
        finally:
            self._bars.remove(bar)
            self._draw()

    def _advance(self, bar: _Bar, steps: int) -> None:
        bar.done += steps
        if time.monotonic() - self._drawn_at >= 1 / _REDRAWS_PER_SECOND:
            self._draw()

    def _draw(self) -> None:
        content = {
            "text/plain": "\n".join(map(str, self._bars)),
            "text/html": "".join(bar.as_html() for bar in self._bars),
        }
        if self._output is None:
            self._output = sys.modules["IPython.display"].display(
                content, raw=True, display_id=True
            )
        else:
            self._output.update(content, raw=True)
        self._drawn_at = time.monotonic()
