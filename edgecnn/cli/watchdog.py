"""Say why a command died, when it could not say so itself.

Linux kills a process that uses too much memory, and a C++ library aborts the process when it is
refused some. No Python code runs after either, so a small second process waits for that. The
command stays the process that the user started, and keeps its signals and its exit status.
"""

import faulthandler
import os
import select
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from edgecnn.runtime.errors import mentions_lack_of_memory

_STDERR = 2
_KEPT_LOG_BYTES = 8192
_CRASH_MARK = "Fatal Python error: "  # how faulthandler starts its report
_MEMORY_REMEDY = "Close other programs, raise the memory limit, or use a smaller --size."


@contextmanager
def watched(*, show_native_log: bool) -> Iterator[None]:
    """Start the watchdog, and send it what C and C++ libraries write to descriptor 2.

    TensorFlow and LiteRT write there past Python and past their own switches.
    """
    log_writer, end_writer = _start() if hasattr(os, "fork") else _no_watchdog()
    faulthandler.enable(log_writer, all_threads=False)
    if not show_native_log:
        os.dup2(log_writer, _STDERR)
    try:
        yield
    finally:
        with suppress(BrokenPipeError):
            os.write(end_writer, b".")


def _no_watchdog() -> tuple[int, int]:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    return nowhere, nowhere


def _start() -> tuple[int, int]:
    """Start the watchdog. Return the pipes for the libraries' log and for the command's end."""
    log_reader, log_writer = os.pipe()
    end_reader, end_writer = os.pipe()
    try:
        middle_process = os.fork()
    except OSError:  # no more processes are allowed, and the command may not need any
        return _no_watchdog()
    # Forking twice keeps the watchdog from being a child that the command would have to wait for.
    if not middle_process:
        try:
            if not os.fork():
                os.close(log_writer)
                os.close(end_writer)
                _watch(log_reader, end_reader)
        finally:
            os._exit(0)
    os.waitpid(middle_process, 0)
    os.close(log_reader)
    os.close(end_reader)
    return log_writer, end_writer


def _watch(log_reader: int, end_reader: int) -> None:
    """`end_reader` gets a byte when the command ends in order, and closes when its process ends."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    log = ""
    has_ended_in_order = False
    while not _crash_in(log) or has_ended_in_order:
        ready, _, _ = select.select([log_reader, end_reader], [], [])
        if log_reader in ready and (written := os.read(log_reader, _KEPT_LOG_BYTES)):
            log = log[-_KEPT_LOG_BYTES:] + written.decode(errors="replace")
        elif os.read(end_reader, 1):
            has_ended_in_order = True
        else:
            break
    if not has_ended_in_order:
        os.write(_STDERR, f"Error: {_explanation(log)}\n".encode())


def _crash_in(log: str) -> str | None:
    """Return the crash that faulthandler reported, such as "Segmentation fault"."""
    crash, line_end, _ = log.partition(_CRASH_MARK)[2].partition("\n")
    return crash if line_end else None


def _explanation(log: str) -> str:
    if mentions_lack_of_memory(log):
        return f"Out of memory. {_MEMORY_REMEDY}"
    if crash := _crash_in(log):
        return (
            f"A library crashed ({crash}), which can mean that memory ran out. {_MEMORY_REMEDY} "
            "--verbose shows the library's log."
        )
    return f"edgecnn was killed, as happens when memory runs out. {_MEMORY_REMEDY}"
