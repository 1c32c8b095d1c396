"""What a Python call prints: edgecnn's progress, and none of the frameworks' logs.

Whatever this changes in the calling program, it puts back when the call ends.
"""

import logging
import math
import os
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from rich.console import Console

from edgecnn import progress
from edgecnn.api.display import LogLines, make_console, progress_display
from edgecnn.api.values import refuse

_LOG_LEVELS = {"quiet": logging.WARNING, "normal": logging.INFO, "verbose": logging.DEBUG}
_STDERR = 2
_FILTER_WAIT_SECONDS = 2

_log_level = logging.INFO


def set_verbosity(verbosity: Literal["quiet", "normal", "verbose"]) -> None:
    """Choose how much later calls print.

    "quiet" prints only warnings. "normal", the default, also prints progress. "verbose" adds debug
    lines and the frameworks' own logs, as `--verbose` does.
    """
    global _log_level
    if verbosity not in _LOG_LEVELS:
        refuse("verbosity", verbosity, "'quiet', 'normal' or 'verbose'")
    _log_level = _LOG_LEVELS[verbosity]


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show the progress of one call, unless the command line or an outer call does so already."""
    if progress.display.get():
        yield
        return
    console = make_console(sys.stdout)
    is_quiet = _log_level > logging.INFO
    token = progress.display.set(progress.silent if is_quiet else progress_display(console))
    try:
        with _process_settings.applied(console):
            yield
    finally:
        progress.display.reset(token)


@contextmanager
def quiet_framework_loggers() -> Iterator[None]:
    """Hide what the frameworks say through Python's `logging` and `warnings`."""
    root = logging.getLogger()
    with ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings(action="ignore"))
        if not root.handlers:  # or absl would call `logging.basicConfig`
            placeholder = logging.NullHandler()
            root.addHandler(placeholder)
            undo.callback(root.removeHandler, placeholder)
        for name in ("tensorflow", "absl", "huggingface_hub.utils._http"):
            logger = logging.getLogger(name)
            undo.callback(setattr, logger, "disabled", logger.disabled)
            logger.disabled = True
        yield


class _ProcessSettings:
    """Logging and stderr belong to the whole process, so calls in several threads share them.

    The first call to start changes them, and the last to end puts them back.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running_calls = 0
        self._undo = ExitStack()

    @contextmanager
    def applied(self, console: Console) -> Iterator[None]:
        with self._lock:
            if not self._running_calls:
                with ExitStack() as undo:
                    undo.enter_context(_printing_log_lines(console))
                    if _log_level > logging.DEBUG:
                        undo.enter_context(quiet_framework_loggers())
                        undo.enter_context(_filtering_stderr())
                    self._undo = undo.pop_all()
            self._running_calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._running_calls -= 1
                if not self._running_calls:
                    self._undo.close()


_process_settings = _ProcessSettings()


class _UnclaimedLines(LogLines):
    """Pass on the lines that the program's own logging asks for, and print only the others."""

    def __init__(self, console: Console, program_level: float) -> None:
        super().__init__(console, make_console(sys.stderr))
        self._program_level = program_level

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= self._program_level:
            logging.getLogger().handle(record)
        elif record.levelno >= _log_level:
            super().emit(record)


@contextmanager
def _printing_log_lines(console: Console) -> Iterator[None]:
    logger = logging.getLogger("edgecnn")
    if logger.handlers or not logger.propagate:  # the program routes edgecnn's lines itself
        yield
        return
    chosen_level = logger.level
    program_level = logger.getEffectiveLevel() if logger.hasHandlers() else math.inf
    handler = _UnclaimedLines(console, program_level)
    logger.addHandler(handler)
    logger.propagate = False
    logger.setLevel(chosen_level or int(min(_log_level, program_level)))
    try:
        yield
    finally:
        logger.setLevel(chosen_level)
        logger.propagate = True
        logger.removeHandler(handler)


@contextmanager
def _filtering_stderr() -> Iterator[None]:
    """Send file descriptor 2 through `stderr_filter`, which drops only the frameworks' logs.

    TensorFlow and LiteRT write there from C++, past their own switches. The filter is a process
    and not a thread, so that a library's last words still arrive if it crashes this one.
    """
    if sys.__stderr__ is None:  # the program was started without one
        yield
        return
    script = Path(__file__).with_name("stderr_filter.py")
    try:
        stderr_filter = subprocess.Popen(
            [sys.executable, "-I", "-S", script], stdin=subprocess.PIPE, start_new_session=True
        )
    except OSError:  # no more processes are allowed, and the call may not need any
        yield
        return
    assert stderr_filter.stdin
    real_stderr = os.dup(_STDERR)
    os.dup2(stderr_filter.stdin.fileno(), _STDERR)
    try:
        yield
    finally:
        os.dup2(real_stderr, _STDERR)
        os.close(real_stderr)
        stderr_filter.stdin.close()
        # A process that was started meanwhile may still be writing to the filter.
        with suppress(subprocess.TimeoutExpired):
            stderr_filter.wait(_FILTER_WAIT_SECONDS)
