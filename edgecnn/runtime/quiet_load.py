"""Keep the interpreter's start-up line off the stderr of a program that loads a model."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STDERR = 2

_first_load = threading.Lock()  # taken by the first load, and kept once that has succeeded


@contextmanager
def quiet_load() -> Iterator[None]:
    """Hide "INFO: Created TensorFlow Lite XNNPACK delegate", for which there is no switch.

    The interpreter writes it once in a process, from C++, so stderr is muted for one load only.
    """
    if sys.__stderr__ is None or not _first_load.acquire(blocking=False):
        yield
        return
    real_stderr = os.dup(_STDERR)
    try:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), _STDERR)
        yield
    except BaseException:
        _first_load.release()
        raise
    finally:
        os.dup2(real_stderr, _STDERR)
        os.close(real_stderr)
