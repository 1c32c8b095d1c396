"""What surrounds every command: progress, quiet frameworks, JSON, errors and exit codes."""

import errno
import io
import json
import logging
import mmap
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from edgecnn import progress
from edgecnn.cli.watchdog import watched
from edgecnn.runtime.errors import EdgeCnnError, MachineError, is_out_of_memory

if TYPE_CHECKING:
    from rich.console import Console

Result = TypeVar("Result")

_INTERRUPTED = 130
_SPARE_BYTES = 64_000_000


@dataclass(frozen=True)
class Terminal:
    """Where a command prints its result."""

    out: "Console"
    status: "Console"  # for what is not the result, which --json keeps off stdout
    as_json: bool

    def show(self, result: Result, render: Callable[["Console", Result], None]) -> None:
        """Print a result as JSON, or else with `render`."""
        if self.as_json:
            _print_json(result)
        else:
            render(self.out, result)

    @contextmanager
    def showing_failed_result(self, render: Callable[["Console", Any], None]) -> Iterator[None]:
        """Print the result that an error carries, such as a benchmark that missed a limit."""
        try:
            yield
        except EdgeCnnError as error:
            if error.result and not self.as_json:
                render(self.out, error.result)
            raise


@contextmanager
def terminal(*, as_json: bool, verbose: bool) -> Iterator[Terminal]:
    """Run a command: show its progress, and turn any failure into one line and an exit code."""
    if not verbose:
        _silence_frameworks()
    with watched(show_native_log=verbose), _reporting(as_json, verbose) as opened:
        yield opened


@contextmanager
def _reporting(as_json: bool, verbose: bool) -> Iterator[Terminal]:
    from edgecnn.api.display import LogLines, make_console, progress_display

    # A scheduler's stop request gets the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    out = make_console(sys.stdout)
    errors = make_console(sys.stderr)
    status = errors if as_json else out
    logger = logging.getLogger("edgecnn")
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    logger.handlers = [LogLines(status, errors)]
    logger.propagate = False
    progress.display.set(progress_display(status if status.is_terminal else errors))
    try:
        yield Terminal(out, status, as_json)
    except KeyboardInterrupt as interrupt:
        errors.print(f"Interrupted. {interrupt}".strip())
        raise typer.Exit(_INTERRUPTED) from None
    except BrokenPipeError:
        raise
    except Exception as error:
        if verbose:
            traceback.print_exc()
        if as_json and isinstance(error, EdgeCnnError) and error.result:
            _print_json(error.result)
        known = error if isinstance(error, EdgeCnnError) else _as_machine_error(error)
        errors.print(f"Error: {known}", style="red")
        raise typer.Exit(known.exit_code) from None


def _as_machine_error(error: Exception) -> MachineError:
    if is_out_of_memory(error) or _is_memory_short():
        return MachineError(
            "Out of memory. Close other programs, raise the memory limit, or use a smaller --size, "
            "or batch_size in a --recipe."
        )
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return MachineError("Too many files are open. Close other programs, or raise `ulimit -n`.")
    if isinstance(error, OSError) and error.strerror:
        where = f": {error.filename}" if error.filename else ""
        return MachineError(f"{error.strerror}{where}. Check the disk's space and permissions.")
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return MachineError(
        f"Unexpected {type(error).__name__}: {first_line}. --verbose shows the traceback."
    )


def _is_memory_short() -> bool:
    """Try to reserve some memory, since at the limit a library can fail with any error at all."""
    try:
        mmap.mmap(-1, _SPARE_BYTES).close()
    except (OSError, MemoryError):
        return True
    return False


def _print_json(result: object) -> None:
    from edgecnn.storage import to_json

    print(json.dumps(to_json(result), indent=2))


def _silence_frameworks() -> None:
    # Python keeps the terminal, and descriptor 2 is left to the libraries.
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    warnings.simplefilter("ignore")
    os.environ.setdefault("HF_HUB_VERBOSITY", "critical")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logging.getLogger().addHandler(logging.NullHandler())
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).disabled = True
