"""Talk to the agent on a device, over one SSH connection or to a local process.

The agent removes its files when its input closes, so a lost connection leaves nothing behind.
"""

import json
import logging
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from edgecnn.devices.saved import Device
from edgecnn.devices.zipapp import BOOTSTRAP, bootstrap_input
from edgecnn.runtime.agent.server import HEARTBEAT_SECONDS, REPLY_MARK
from edgecnn.runtime.errors import InputError, MachineError, is_closed_pipe
from edgecnn.runtime.machine import Machine

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 20
_SSH_FAILED = 255
_COMMAND_NOT_FOUND = 127
_SECONDS_TO_CLEAN_UP = 10


class Connection:
    """Sends files and jobs to a device's agent. `runtime.agent.server` has the protocol."""

    def __init__(self, device: Device, process: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
        assert process.stdin
        assert process.stdout
        self.device = device
        self._process = process
        self._log = log
        self._requests = process.stdin
        self._replies = process.stdout
        self._started = False
        self._send([bootstrap_input()])
        self.machine = Machine(**self._receive())
        self._started = True

    def put(self, name: str, size: int, chunks: Iterable[bytes]) -> None:
        """Send `size` bytes as a file in the agent's temporary folder."""
        self._request(put=name, bytes=size)
        self._send(chunks)
        self._receive()

    def put_bytes(self, name: str, content: bytes) -> None:
        self.put(name, len(content), [content])

    def put_file(self, name: str, path: Path) -> None:
        with path.open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size  # a recording may still be growing
            sizes = (min(_CHUNK_BYTES, size - start) for start in range(0, size, _CHUNK_BYTES))
            self.put(name, size, (stream.read(count).ljust(count, b"\0") for count in sizes))

    def run(self, job: str, on_event: Callable[[Any], None] | None = None, **arguments: Any) -> Any:
        """Run one of the jobs in `runtime.agent.jobs`, and return its result.

        `on_event` gets what the job sends meanwhile. With `monitor=True`, the result also holds the
        sensors' readings.
        """
        self._request(job=job, **arguments)
        done = threading.Event()

        def beat() -> None:
            while not done.wait(HEARTBEAT_SECONDS):
                self.send_heartbeat()

        heartbeat = threading.Thread(target=beat, daemon=True)
        heartbeat.start()
        try:
            return self._receive(on_event)
        finally:
            done.set()
            heartbeat.join(1)

    def send_heartbeat(self) -> None:
        """Tell the running job that this end is still here, and has caught up."""
        with suppress(OSError, ValueError):
            self._requests.write(b"\n")
            self._requests.flush()

    @property
    def lost(self) -> bool:
        return self._process.poll() is not None

    def _request(self, **fields: Any) -> None:
        self._send([json.dumps(fields).encode() + b"\n"])

    def _send(self, chunks: Iterable[bytes]) -> None:
        try:
            for chunk in chunks:
                self._requests.write(chunk)
            self._requests.flush()
        except OSError as error:
            if is_closed_pipe(error):
                raise self._failure() from None
            raise

    def _receive(self, on_event: Callable[[Any], None] | None = None) -> Any:
        mark = REPLY_MARK.encode()
        for line in self._replies:
            if not (line.startswith(mark) and line.endswith(b"\n")):
                continue
            reply = json.loads(line.removeprefix(mark))
            if "result" in reply:
                return reply["result"]
            if "error" in reply:
                kind = InputError if reply["exit_code"] == InputError.exit_code else MachineError
                raise kind(f"{self.device.name}: {reply['error']}")
            if on_event:
                on_event(reply["event"])
        raise self._failure()

    def _failure(self) -> MachineError:
        status = _close(self._process)
        self._log.seek(0)
        log = self._log.read().decode(errors="replace").strip()
        logger.debug(log)
        cause = log.rpartition("\n")[2].strip().rstrip(".") or f"exit status {status}"
        name = self.device.name
        host = self.device.host
        if self._started:
            return MachineError(
                f"Lost the connection to {name} ({cause}). "
                "Check its power and network, then try again."
            )
        if host and status == _SSH_FAILED:
            return MachineError(
                f"Cannot reach {name} ({cause}). Check that it is on and that `ssh {host}` logs in."
            )
        if host and status == _COMMAND_NOT_FOUND:
            return MachineError(
                f"{name} has no {self.device.python}. Install Python 3 there, or name its "
                "path with `edgecnn device add --python`."
            )
        return MachineError(f"Cannot start edgecnn on {name}: {cause}.")


@contextmanager
def connect(device: Device) -> Iterator[Connection]:
    """Start the agent on a device, and stop it when the block ends."""
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                device.python_command(BOOTSTRAP),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        except FileNotFoundError as error:
            raise MachineError("ssh is not installed. Install the OpenSSH client.") from error
        try:
            # No progress bar yet: ssh may be asking for a password on the terminal.
            yield Connection(device, process, log)
        finally:
            _close(process)


def _close(process: "subprocess.Popen[bytes]") -> int:
    for pipe in (process.stdin, process.stdout):
        assert pipe
        with suppress(OSError):
            pipe.close()
    try:
        return process.wait(_SECONDS_TO_CLEAN_UP)
    except subprocess.TimeoutExpired:
        process.terminate()
        return process.wait()
