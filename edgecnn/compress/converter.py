"""Convert in a child process, because TensorFlow's converter can abort the one that it runs in."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from edgecnn.models.graph import Graph
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.images import Pixels

logger = logging.getLogger(__name__)

# -P keeps the user's working directory off the import path.
COMMAND = [sys.executable, "-P", "-m", "edgecnn.compress.converter_process"]


@dataclass(frozen=True)
class Request:
    graph: Graph
    calibration: Pixels | None = None  # given for int8


class Converter:
    """One child serves many conversions, since each start costs an import of TensorFlow."""

    def __enter__(self) -> Self:
        self._log = tempfile.TemporaryFile()
        self._process = subprocess.Popen(
            COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"},
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._process, self._log:
            pass

    def convert(self, request: Request) -> bytes:
        assert self._process.stdin
        assert self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            flatbuffer: bytes = pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError) as error:
            raise MachineError(
                f"TensorFlow's converter {self._fate()}. No model file was changed; "
                "--verbose shows its log."
            ) from error
        return flatbuffer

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
