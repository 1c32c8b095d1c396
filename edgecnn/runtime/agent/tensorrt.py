"""Build a TensorRT engine on this Jetson, time it and score it, all through `trtexec`.

An engine is tied to its GPU and its TensorRT version, so none is ever kept or copied.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

from edgecnn.runtime.agent.sensors import tool_output
from edgecnn.runtime.errors import MachineError

_ENGINE, _INPUT, _OUTPUT, _TIMES = "model.engine", "input.bin", "output.json", "times.json"
_WARM_UP_MS, _TIMING_SECONDS = 200, 3


def find_trtexec() -> tuple[str, str] | None:
    """Its path, and TensorRT's version."""
    places = os.pathsep.join([os.environ.get("PATH", ""), "/usr/src/tensorrt/bin"])
    path = shutil.which("trtexec", path=places)
    version = tensorrt_version(tool_output(path, "--help")) if path else None
    return (path, version) if path and version else None


def tensorrt_version(log: str) -> str | None:
    """v8201 is 8.2.1, and v100300 is 10.3.0."""
    match = re.search(r"\[TensorRT v(?:(\d)(\d)(\d\d)|(\d\d)(\d\d)(\d\d))\]", log)
    return ".".join(str(int(part)) for part in match.groups() if part) if match else None


def precision_flags(version: str, *, int8: bool) -> tuple[list[str], list[str], str]:
    """The flags to build with and to run with, and the precision that results."""
    if int(version.split(".")[0]) >= 11:
        # From 11 the file's own types decide, and transfers are left out unless asked for.
        return [], ["--includeDataTransfers"], "int8" if int8 else "float32"
    # --int8 is safe only because the file has Q/DQ nodes. Without them the ranges are made up.
    return (["--int8", "--fp16"], [], "int8") if int8 else (["--fp16"], [], "float16")


def build_engine(model: str, int8: bool) -> dict[str, str]:
    trtexec, version = _trtexec()
    flags, _, precision = precision_flags(version, int8=int8)
    _run(trtexec, f"--onnx={model}", f"--saveEngine={_ENGINE}", *flags, "--duration=0")
    return {"runtime": f"TensorRT {version}", "precision": precision}


def time_engine() -> dict[str, Any]:
    timing = f"--warmUp={_WARM_UP_MS}", f"--duration={_TIMING_SECONDS}", f"--exportTimes={_TIMES}"
    _run(*_engine_command(), *timing)
    end = time.time()
    # Older versions export the warm-up too.
    entries = [entry for entry in _read_json(_TIMES) if entry["startComputeMs"] >= _WARM_UP_MS]
    # It takes a moment to shut down after its loop.
    timed = end - _TIMING_SECONDS, end - 0.5
    return {"samples_ms": [entry["latencyMs"] for entry in entries], "timed": timed}


def score_engine(scoring: dict[str, Any]) -> list[Any]:
    import numpy as np

    from edgecnn.runtime.agent.jobs import send_event
    from edgecnn.runtime.agent.measure import read_photos
    from edgecnn.runtime.postprocessing import DECODERS

    command = [*_engine_command(), f"--loadInputs={scoring['input']}:{_INPUT}"]
    command += ["--warmUp=0", "--duration=0", "--iterations=1", f"--exportOutput={_OUTPUT}"]
    answers = []
    for pixels in read_photos(Path(scoring["photos"]), scoring["shape"]):
        Path(_INPUT).write_bytes(pixels.astype(np.float32).tobytes())
        _run(*command)
        outputs = [np.array(tensor["values"], np.float32) for tensor in _read_json(_OUTPUT)]
        answers.append(DECODERS[scoring["task"]](outputs, None))
        send_event(1)
    return answers


def _trtexec() -> tuple[str, str]:
    if not (found := find_trtexec()):
        raise MachineError("trtexec is missing. Run `sudo apt install nvidia-jetpack` there.")
    return found


def _engine_command() -> list[str]:
    trtexec, version = _trtexec()
    return [trtexec, f"--loadEngine={_ENGINE}", *precision_flags(version, int8=False)[1]]


def _run(*command: str) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        log = (done.stdout + done.stderr).decode(errors="replace")
        cause = re.search(r"\[E\] (.*)", log)
        raise MachineError(
            f"trtexec failed ({cause[1][:300] if cause else f'status {done.returncode}'}). "
            "Check the free memory, and that this user is in the video group."
        )


def _read_json(name: str) -> Any:
    """And remove it, so that no later run can be credited with it."""
    path = Path(name)
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise MachineError(
            f"trtexec wrote no readable {name}; the engine may put out NaN."
        ) from error
    finally:
        path.unlink(missing_ok=True)
