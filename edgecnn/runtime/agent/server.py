"""The device's end of a connection: takes files and jobs on stdin, and answers on stdout.

A request is a line of JSON. `{"put": NAME, "bytes": N}` is followed by the file's content.
`{"job": ...}` runs in a fresh process, and may send "event" replies as it goes. Each request ends
with a reply that holds "result" or "error". An empty line says that the other end is still there.
Uses the standard library alone, so that it can report what else is missing.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from edgecnn.runtime.agent.sensors import monitoring
from edgecnn.runtime.errors import EdgeCnnError, MachineError, without_password
from edgecnn.runtime.machine import describe_machine

# Sets replies apart from whatever a login script prints.
REPLY_MARK = "@edgecnn "
HEARTBEAT_SECONDS = 5
# A pulled cable closes nothing, and TCP takes a quarter of an hour to notice.
SILENCE_TIMEOUT_SECONDS = 60

_CHUNK_BYTES = 1 << 20


def serve(zipapp: Path, requests: BinaryIO) -> None:
    """Answer requests until the other end closes. Files are kept in the zipapp's folder."""
    reply(result=asdict(describe_machine()))
    job: _Job | None = None
    try:
        for line in requests:
            if job:
                job.pass_on_heartbeat()
            if not line.strip():
                continue
            request = json.loads(line)
            if "put" in request:
                _receive_file(zipapp.parent / request["put"], request["bytes"], requests)
            else:
                job = _Job(zipapp, request)
    finally:
        if job:
            job.stop()


def reply(**fields: Any) -> None:
    """Send one line of JSON to the caller."""
    print(f"\n{REPLY_MARK}{json.dumps(fields)}", flush=True)


def reply_error(error: EdgeCnnError) -> None:
    reply(error=str(error), exit_code=error.exit_code)


def _receive_file(path: Path, remaining: int, requests: BinaryIO) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as stream:
            while remaining and (chunk := requests.read(min(remaining, _CHUNK_BYTES))):
                remaining -= len(chunk)
                stream.write(chunk)
    except OSError as error:
        # Take the rest, or the sender would block and never read why.
        while remaining and (chunk := requests.read(min(remaining, _CHUNK_BYTES))):
            remaining -= len(chunk)
        remedy = "Free some space there, or send fewer photos with --limit."
        reply_error(MachineError(f"Cannot write to {path}: {error.strerror}. {remedy}"))
    else:
        reply(result=None)


class _Job:
    """One job's process. It ends, with all that it started, when its input closes."""

    def __init__(self, zipapp: Path, request: dict[str, Any]) -> None:
        self._last_heard = time.monotonic()
        self._done = threading.Event()
        self._monitored = request.pop("monitor", False)
        self._log = tempfile.TemporaryFile(dir=zipapp.parent)  # noqa: SIM115 - _relay closes it
        self._process = subprocess.Popen(
            [sys.executable, str(zipapp), "job"],
            cwd=zipapp.parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
        )
        # Not an argument, where `ps` would show a stream's password.
        self._send(json.dumps(request).encode() + b"\n")
        for task in (self._relay, self._exit_on_silence):
            threading.Thread(target=task, daemon=True).start()

    def pass_on_heartbeat(self) -> None:
        self._last_heard = time.monotonic()
        self._send(b"\n")

    def stop(self) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._process.kill()
        self._done.wait(3)

    def _send(self, content: bytes) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError):  # it has ended
            self._process.stdin.write(content)
            self._process.stdin.flush()

    def _relay(self) -> None:
        try:
            outcome = self._relay_events()
        except Exception as error:  # the caller must hear something, or it would wait for ever
            outcome = {
                "error": f"The agent failed: {error!r}.",
                "exit_code": MachineError.exit_code,
            }
        self._done.set()
        if outcome and "result" in outcome:
            self._process.wait()
        self.stop()
        with suppress(BrokenPipeError), self._log:
            if outcome:
                reply(**outcome)
            else:
                reply_error(self._crash_error())

    def _relay_events(self) -> dict[str, Any] | None:
        """Pass the job's events on. Return its last reply, or None if it crashed without one."""
        assert self._process.stdout
        outcome = None
        # Sampled here and not in the job, whose timing loop must have its process to itself.
        with self._process.stdout, monitoring() if self._monitored else nullcontext() as readings:
            for line in self._process.stdout:
                if line.startswith(REPLY_MARK.encode()) and line.endswith(b"\n"):
                    fields = json.loads(line[len(REPLY_MARK) :])
                    if "event" in fields:
                        reply(**fields)
                    else:
                        outcome = fields
        if outcome and "result" in outcome and readings is not None:
            outcome["result"]["readings"] = [asdict(reading) for reading in readings]
        return outcome

    def _crash_error(self) -> MachineError:
        self._log.seek(0)
        last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return MachineError(
            f"The interpreter's process died with status {self._process.returncode} "
            f"({without_password(last_line) or 'no message'}). "
            "Check the free memory and the installed interpreter."
        )

    def _exit_on_silence(self) -> None:
        while not self._done.wait(1):
            if time.monotonic() - self._last_heard > SILENCE_TIMEOUT_SECONDS:
                os.kill(os.getpid(), signal.SIGTERM)
                return
