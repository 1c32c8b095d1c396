"""Run a troublesome library in a child process.

TensorFlow's converter can abort the process that it runs in, importing
tensorflow-model-optimization switches a process to Keras 2, and Ultralytics patches others'
libraries. The parent sends pickled requests on stdin and reads pickled replies from stdout.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, BinaryIO, Self

from edgecnn.runtime.errors import EdgeCnnError, MachineError

logger = logging.getLogger(__name__)

# -P keeps the user's working directory off the import path.
PYTHON = [sys.executable, "-P", "-m"]

_replies: list[BinaryIO] = []  # in a child, the one stream back to its parent


class ChildDiedError(MachineError):
    """A child process ended before it replied. `fate` says how, and `status` is its exit code."""

    def __init__(self, name: str, fate: str, status: int) -> None:
        super().__init__(f"{name} {fate}. No model file was changed; --verbose shows its log.")
        self.fate = fate
        self.status = status


class Child:
    """A child process that runs `module`, for the length of a `with` block.

    One serves many requests, since each start costs seconds of imports. `name` is for error
    messages, and `variables` are added to its environment.
    """

    def __init__(
        self, module: str, name: str, *, variables: Mapping[str, str] | None = None
    ) -> None:
        self._module = module
        self._name = name
        self._variables = dict(variables or {})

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
        with suppress(OSError), self._process, self._log:
            pass

    def ask(self, *arguments: Any, listener: Callable[[Any], None] = lambda _: None) -> Any:
        """Send a request and return the reply. `listener` gets what the child `tell`s first."""
        assert self._process.stdin
        assert self._process.stdout
        with suppress(OSError):  # if the child has gone, reading its reply says how
            pickle.dump(arguments, self._process.stdin)
            self._process.stdin.flush()
        try:
            kind, content = pickle.load(self._process.stdout)
            while kind == "news":
                listener(content)
                kind, content = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError) as error:
            raise ChildDiedError(self._name, self._fate(), self._process.returncode or 0) from error
        if kind == "error":
            raise content
        return content

    def _fate(self) -> str:
        """Describe how the child ended, and log its output."""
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


def serve(answer: Callable[..., Any]) -> None:
    """In a child, reply to each request with `answer(*arguments)` until the parent stops."""
    # The libraries print, so stdout moves out of their way.
    with os.fdopen(os.dup(1), "wb") as replies, os.fdopen(0, "rb") as requests:
        os.dup2(2, 1)
        _replies.append(replies)
        while requests.peek(1):
            try:
                _send("answer", answer(*pickle.load(requests)))
            except EdgeCnnError as error:
                _send("error", error)


def tell(news: Any) -> None:
    """Send progress from a child to its parent. This ends the child if its parent has gone."""
    _send("news", news)


def _send(kind: str, content: Any) -> None:
    pickle.dump((kind, content), _replies[0])
    _replies[0].flush()
