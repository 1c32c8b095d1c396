"""Consoles, log lines, progress and tables: bars on a terminal, and plain lines elsewhere."""

import io
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TextIO

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

from edgecnn.progress import Advance, Display

_SECONDS_BETWEEN_LINES = 30


def make_console(stream: TextIO) -> Console:
    """Users' text stays text: no markup, no emoji codes, and no line breaks inside paths."""
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    width = None if stream.isatty() else 400
    return Console(
        file=stream, width=width, markup=False, emoji=False, highlight=False, soft_wrap=True
    )


class LogLines(logging.Handler):
    def __init__(self, status: Console, errors: Console) -> None:
        super().__init__()
        self._status, self._errors = status, errors

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.INFO:
            self._status.print(record.getMessage())
            return
        # On one terminal, only the console that draws the bar can print above it.
        both = self._status.is_terminal and self._errors.is_terminal
        console = self._status if both else self._errors
        if record.levelno == logging.DEBUG:
            console.print(record.getMessage(), style="dim")
        else:
            console.print(f"Warning: {record.getMessage()}", style="yellow")


def progress_display(console: Console) -> Display:
    return partial(_bar if console.is_terminal else _lines, console)


def print_table(
    console: Console, lines: Sequence[Sequence[str]], left: Sequence[int] = (0,)
) -> None:
    """The first line is the header. Columns not in `left` hold figures."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for number, title in enumerate(lines[0]):
        table.add_column(title, justify="left" if number in left else "right", overflow="fold")
    for line in lines[1:]:
        table.add_row(*line)
    console.print(table, soft_wrap=False)


@contextmanager
def _bar(console: Console, label: str, total: int | None) -> Iterator[Advance]:
    title = TextColumn("{task.description}", markup=False)
    columns = title, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    # Few redraws, since a benchmark may be running on this machine.
    with Progress(*columns, console=console, transient=True, refresh_per_second=2) as bar:
        yield partial(bar.advance, bar.add_task(label, total=total))


@contextmanager
def _lines(console: Console, label: str, total: int | None) -> Iterator[Advance]:
    done, last_line = 0, time.monotonic()

    def advance(steps: int) -> None:
        nonlocal done, last_line
        done += steps
        if total and done < total and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            console.print(f"{label}: {done / total:.0%}")
            last_line = time.monotonic()

    yield advance
