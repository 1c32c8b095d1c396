"""Run a troublesome library in a child process.

TensorFlow's converter can abort the process that it runs in, and importing
tensorflow-model-optimization switches a process to Keras 2. The parent sends pickled requests
on stdin and reads pickled replies from stdout.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from edgecnn.runtime.errors import MachineError

logger = logging.getLogger(__name__)

# -P keeps the user's working directory off the import path.
PYTHON = [sys.executable, "-P", "-m"]


class ChildDiedError(MachineError):
    def __init__(self, name: str, fate: str, status: int) -> None:
        super().__init__(f"{name} {fate}. No model file was changed; --verbose shows its log.")
        self.fate, self.status = fate, status


class Child:
    """One serves many requests, since each start costs an import of TensorFlow."""

    def __init__(self, module: str, name: str, *, converts: bool = True) -> None:
        self._module, self._name = module, name
        self._variables = (
            {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"} if converts else {}
        )

    def __enter__(self) -> Self:
        self._log = tempfile.TemporaryFile()
        self._process = subprocess.Popen(
            [*PYTHON, self._module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | self._variables,
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._process, self._log:
            pass

    def ask(self, *arguments: Any) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        try:
            pickle.dump(arguments, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError) as error:
            raise ChildDiedError(self._name, self._fate(), self._process.returncode or 0) from error

    def _fate(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=10)
        self._log.seek(0)
        log = self._log.read().decode(errors="replace").strip()
        logger.debug(log)
        status = self._process.returncode or 0
        if status < 0:
            return f"was stopped by {signal.Signals(-status).name}"
        last_line = log.rpartition("\n")[2]
        return f"failed ({last_line[:200].rstrip('.') or f'exit status {status}'})"


def converter_child() -> Child:
    return Child("edgecnn.compress.converter_process", "TensorFlow's converter")


def serve(answer: Callable[..., Any]) -> None:
    """The child's side."""
    # The libraries print, so stdout moves out of their way.
    with os.fdopen(os.dup(1), "wb") as replies, os.fdopen(0, "rb") as requests:
        os.dup2(2, 1)
        while requests.peek(1):
            pickle.dump(answer(*pickle.load(requests)), replies)
            replies.flush()
