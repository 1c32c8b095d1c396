"""Takes the options of TensorRT 10's trtexec that edgecnn uses, and runs ONNX Runtime."""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path

print("&&&& RUNNING TensorRT.trtexec [TensorRT v100300] # trtexec")
parser = argparse.ArgumentParser(allow_abbrev=False)
for name in ("onnx", "saveEngine", "loadEngine", "loadInputs", "exportOutput", "exportTimes"):
    parser.add_argument(f"--{name}")
for name in ("warmUp", "duration", "iterations"):
    parser.add_argument(f"--{name}", type=int)
for name in ("int8", "fp16"):
    parser.add_argument(f"--{name}", action="store_true")
given = parser.parse_args()

if given.onnx:
    if given.int8 != (b"QuantizeLinear" in Path(given.onnx).read_bytes()):
        sys.exit("[E] --int8 goes with Q/DQ nodes, and only with them")
    shutil.copy(given.onnx, given.saveEngine)
if given.exportTimes:
    trace = [{"startComputeMs": ms, "latencyMs": 9 if ms < 200 else 1.25} for ms in range(250)]
    Path(given.exportTimes).write_text(json.dumps(trace))
if given.exportOutput:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime

    name, path = given.loadInputs.split(":")
    session = onnxruntime.InferenceSession(given.loadEngine)
    image = np.fromfile(path, np.float32).reshape(session.get_inputs()[0].shape)
    names = [output.name for output in session.get_outputs()]
    tensors = [
        {"name": output, "dimensions": "x".join(map(str, x.shape)), "values": x.ravel().tolist()}
        for output, x in zip(names, session.run(names, {name: image}), strict=True)
    ]
    Path(given.exportOutput).write_text(json.dumps(tensors[::-1]))
