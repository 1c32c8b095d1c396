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

_ENGINE = "model.engine"
_INPUT = "input.bin"
_OUTPUT = "output.json"
_TIMES = "times.json"
_WARM_UP_MS = 200
_TIMING_SECONDS = 3


def find_trtexec() -> tuple[str, str] | None:
    """Return the path of trtexec and the version of TensorRT, or None if it is missing."""
    places = os.pathsep.join([os.environ.get("PATH", ""), "/usr/src/tensorrt/bin"])
    path = shutil.which("trtexec", path=places)
    version = tensorrt_version(tool_output(path, "--help")) if path else None
    return (path, version) if path and version else None


def tensorrt_version(log: str) -> str | None:
    """Parse the version in trtexec's log, where v8201 is 8.2.1 and v100300 is 10.3.0."""
    match = re.search(r"\[TensorRT v(?:(\d)(\d)(\d\d)|(\d\d)(\d\d)(\d\d))\]", log)
    return ".".join(str(int(part)) for part in match.groups() if part) if match else None


def precision_flags(version: str, *, int8: bool) -> tuple[list[str], list[str], str]:
    """Return the flags to build with, those to run with, and the precision that results."""
    if int(version.split(".")[0]) >= 11:
        # From 11 the file's types decide, and transfers are left out unless asked for.
        return [], ["--includeDataTransfers"], "int8" if int8 else "float32"
    # --int8 is safe only because the file has Q/DQ nodes. Without them the ranges are made up.
    return (["--int8", "--fp16"], [], "int8") if int8 else (["--fp16"], [], "float16")


def build_engine(model: str, int8: bool) -> dict[str, str]:
    """Build an engine from an ONNX file, in the working directory."""
    trtexec, version = _trtexec()
    flags, _, precision = precision_flags(version, int8=int8)
    _run(trtexec, f"--onnx={model}", f"--saveEngine={_ENGINE}", *flags, "--duration=0")
    return {"runtime": f"TensorRT {version}", "precision": precision}


def time_engine() -> dict[str, Any]:
    """Time the engine that was built last."""
    timing = f"--warmUp={_WARM_UP_MS}", f"--duration={_TIMING_SECONDS}", f"--exportTimes={_TIMES}"
    _run(*_engine_command(), *timing)
    end = time.time()
    # Older versions export the warm-up too.
    entries = [entry for entry in _take_json(_TIMES) if entry["startComputeMs"] >= _WARM_UP_MS]
    # It takes a moment to shut down after its loop.
    timed = end - _TIMING_SECONDS, end - 0.5
    return {"samples_ms": [entry["latencyMs"] for entry in entries], "timed": timed}


def score_engine(scoring: dict[str, Any]) -> list[Any]:
    """Return the engine's answer for each photo. `scoring` is as in the `measure` job."""
    import numpy as np

    from edgecnn.runtime.agent.jobs import send_event
    from edgecnn.runtime.agent.measure import read_photos
    from edgecnn.runtime.card import card_from_text
    from edgecnn.runtime.postprocessing import DECODERS

    card = card_from_text(scoring["card"], _ENGINE)
    command = [*_engine_command(), f"--loadInputs={scoring['input']}:{_INPUT}"]
    command += ["--warmUp=0", "--duration=0", "--iterations=1", f"--exportOutput={_OUTPUT}"]
    answers = []
    for pixels in read_photos(Path(scoring["photos"]), scoring["shape"]):
        Path(_INPUT).write_bytes(pixels.astype(np.float32).tobytes())
        _run(*command)
        outputs = []
        for tensor in sorted(_take_json(_OUTPUT), key=lambda tensor: tensor["name"]):
            _, *shape = map(int, tensor["dimensions"].split("x"))
            outputs.append(np.array(tensor["values"], np.float32).reshape(shape))
        answers.append(DECODERS[card.task](outputs, card))
        send_event(1)
    return answers


def _trtexec() -> tuple[str, str]:
    trtexec = find_trtexec()
    if not trtexec:
        raise MachineError("trtexec is missing. Run `sudo apt install nvidia-jetpack` there.")
    return trtexec


def _engine_command() -> list[str]:
    trtexec, version = _trtexec()
    _, run_flags, _ = precision_flags(version, int8=False)
    return [trtexec, f"--loadEngine={_ENGINE}", *run_flags]


def _run(*command: str) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        log = (done.stdout + done.stderr).decode(errors="replace")
        cause = re.search(r"\[E\] (.*)", log)
        raise MachineError(
            f"trtexec failed ({cause[1][:300] if cause else f'status {done.returncode}'}). "
            "Check the free memory, and that this user is in the video group."
        )


def _take_json(name: str) -> Any:
    """Read one of trtexec's files and remove it, so that no later run is credited with it."""
    path = Path(name)
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise MachineError(
            f"trtexec wrote no readable {name}; the engine may put out NaN."
        ) from error
    finally:
        path.unlink(missing_ok=True)
