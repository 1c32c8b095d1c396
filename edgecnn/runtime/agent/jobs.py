"""What the agent can be asked to do, and the process that does one such job."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import time
from importlib import import_module
from typing import Any

from edgecnn.runtime.agent.server import reply, reply_error
from edgecnn.runtime.errors import EdgeCnnError, MachineError

# Imported only when asked for, since most need NumPy and the first must report its absence.
_JOBS = {
    "probe": "agent.probe:probe",
    "inspect": "agent.probe:inspect",
    "make_environment": "agent.environment:make_environment",
    "install_wheels": "agent.environment:install_wheels",
    "measure": "agent.measure:measure",
    "time_interleaved": "agent.measure:time_interleaved",
    "sustain": "agent.measure:sustain",
    "profile": "agent.profiling:profile",
    "build_engine": "agent.tensorrt:build_engine",
    "time_engine": "agent.tensorrt:time_engine",
    "score_engine": "agent.tensorrt:score_engine",
    "camera": "camera.session:camera_job",
    "send_photos": "agent.fetching:send_photos",
    "remove_photos": "agent.fetching:remove_photos",
    "deploy": "agent.releases:deploy",
    "rollback": "agent.releases:rollback",
}


# Set each time that the caller shows that it is there, and has caught up.
caller_caught_up = threading.Event()


def send_event(event: Any) -> None:
    """Send progress or a partial result to the caller, while the job runs."""
    reply(event=event)


def run_job() -> None:
    """Read one request from stdin, run its job, reply on stdout, and end the process."""
    request = json.loads(sys.stdin.readline())
    # Camera libraries print from their own threads, and would cut into the replies.
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # On Windows, importing NumPy stalls while another thread waits on descriptor 0.
    from_agent = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_end_with_the_agent, args=(from_agent,), daemon=True).start()
    module, function = _JOBS[request.pop("job")].split(":")
    try:
        reply(result=getattr(import_module(f"edgecnn.runtime.{module}"), function)(**request))
    except EdgeCnnError as error:
        reply_error(error)
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        reply_error(MachineError(f"{error.strerror or error}{where}. Check the disk there."))
    except SystemExit:
        pass
    os._exit(0)  # a stalled camera's thread would never be done


def _end_with_the_agent(from_agent: int) -> None:
    while os.read(from_agent, 1024):
        caller_caught_up.set()
    if hasattr(os, "killpg"):
        # Gently first: a Jetson's camera daemon can hang on a client that never let go.
        os.killpg(0, signal.SIGTERM)
        time.sleep(3)
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
