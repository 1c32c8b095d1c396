"""The device's end of a benchmark: takes files and jobs on stdin, and answers on stdout.

A request is a line of JSON. `{"put": NAME, "bytes": N}` is followed by the file's content.
`{"job": ...}` runs in a fresh process. Each ends with a reply that holds "result" or "error".
Uses the standard library alone, so that it can report what else is missing.
"""

from __future__ import annotations

import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from edgecnn.runtime.errors import EdgeCnnError, MachineError
from edgecnn.runtime.machine import describe_machine

# Sets replies apart from whatever a login script prints.
REPLY_MARK = "@edgecnn "


def serve(zipapp: Path, requests: BinaryIO) -> None:
    """Work in the zipapp's folder until the other end closes."""
    reply(result=asdict(describe_machine()))
    for line in requests:
        request = json.loads(line)
        try:
            if "put" in request:
                _receive(zipapp.with_name(request["put"]), request["bytes"], requests)
            else:
                _run_in_fresh_process(zipapp, request)
        except EdgeCnnError as error:
            reply(error=str(error), exit_code=error.exit_code)


def run_job() -> None:
    """The zipapp's entry point. The job is its one argument."""
    request = json.loads(sys.argv[1])
    try:
        reply(result=_JOBS[request.pop("job")](**request))
    except EdgeCnnError as error:
        reply(error=str(error), exit_code=error.exit_code)


def reply(**fields: Any) -> None:
    print(f"\n{REPLY_MARK}{json.dumps(fields)}", flush=True)


def _receive(path: Path, remaining: int, requests: BinaryIO) -> None:
    try:
        with path.open("wb") as stream:
            while remaining and (chunk := requests.read(min(remaining, 1 << 20))):
                remaining -= len(chunk)
                stream.write(chunk)
    except OSError as error:
        # Take the rest, or the sender would block and never read why.
        while remaining and (chunk := requests.read(min(remaining, 1 << 20))):
            remaining -= len(chunk)
        raise MachineError(
            f"Cannot write to {path.parent.parent}: {error.strerror}. "
            "Free some space there, or send fewer photos with --limit."
        ) from error
    reply(result=None)


def _run_in_fresh_process(zipapp: Path, request: dict[str, Any]) -> None:
    process = subprocess.run(
        [sys.executable, str(zipapp), json.dumps(request)],
        cwd=zipapp.parent,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    if process.returncode:
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise MachineError(
            f"The interpreter's process died with status {process.returncode} "
            f"({last_line or 'no message'}). Check the free memory and the installed interpreter."
        )


def _probe() -> dict[str, str | None]:
    try:
        import numpy
    except ImportError:
        return {"numpy": None, "runtime": None, "problem": "NumPy is not installed."}
    from edgecnn.runtime.interpreter import find_interpreter

    try:
        return {"numpy": numpy.__version__, "runtime": find_interpreter()[1], "problem": None}
    except MachineError as error:
        cause = str(error) if error.__cause__ else "No TFLite interpreter is installed."
        return {"numpy": numpy.__version__, "runtime": None, "problem": cause}


def _measure(model: str, threads: int, scoring: dict[str, Any] | None) -> dict[str, Any]:
    from edgecnn.runtime.measure import measure

    return measure(model, threads, scoring, advance=lambda: reply(progress=1))


_JOBS: dict[str, Any] = {"probe": _probe, "measure": _measure}
