"""What the agent can be asked to do, and the process that does one such job."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
from importlib import import_module
from typing import Any

from edgecnn.runtime.agent import reply, reply_error
from edgecnn.runtime.errors import EdgeCnnError, MachineError

# Imported only when asked for, since most need NumPy and the first must report its absence.
_JOBS = {
    "probe": "probing:probe",
    "inspect": "probing:inspect",
    "make_environment": "environment:make_environment",
    "install_wheels": "environment:install_wheels",
    "measure": "measure:measure",
    "sustain": "measure:sustain",
    "profile": "profiling:profile",
    "engine": "tensorrt:measure_engine",
    "camera": "camera.watching:report_frames",
    "deploy": "releases:deploy",
    "rollback": "releases:rollback",
}


def send_event(event: Any) -> None:
    reply(event=event)


def run_job() -> None:
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_the_agent, daemon=True).start()
    module, function = _JOBS[request.pop("job")].split(":")
    try:
        reply(result=getattr(import_module(f"edgecnn.runtime.{module}"), function)(**request))
    except EdgeCnnError as error:
        reply_error(error)
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        reply_error(MachineError(f"{error.strerror or error}{where}. Check the disk there."))
    os._exit(0)  # a stalled camera's thread would never be done


def _end_with_the_agent() -> None:
    os.read(0, 1)
    if hasattr(os, "killpg"):
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
