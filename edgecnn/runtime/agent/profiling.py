"""Time each op with LiteRT's profiler, through its C API, as the Python package lacks it."""

from __future__ import annotations

import ctypes
import os
import re
import time
from importlib import import_module
from pathlib import Path
from typing import Any

from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.interpreter import TfliteModel

# The C functions took other arguments before this version.
_OLDEST_LITERT = (2, 4)
_CPU = 1
_MAX_RUNS = 50
_SECONDS = 3
# Type, start, first, mean, two shares, memory, calls, name.
_ROW = re.compile(
    r"^\s*(\S.*?)\s+[\d.]+\s+[\d.]+\s+([\d.]+)\s+\S+%\s+\S+%\s+[\d.]+\s+(\d+)\s", re.M
)
_KEEP_PAYLOAD = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
_PAYLOAD = ctypes.create_string_buffer(b"enable_profiling = true\n")


def profile(model: str) -> list[tuple[str, float]]:
    """Return each kernel and its mean milliseconds on one thread, in the order that they run."""
    loaded = TfliteModel(model)
    package, version = loaded.runtime.split()
    if package != "ai-edge-litert" or tuple(map(int, version.split(".")[:2])) < _OLDEST_LITERT:
        raise MachineError(f"--profile needs ai-edge-litert 2.4 or newer, not {loaded.runtime}.")
    litert = _Library()
    environment = litert.make("CreateEnvironment", 0, None)
    graph = litert.make("CreateModelFromFile", environment, os.fsencode(model))
    options = litert.make("CreateOptions")
    litert.call("SetOptionsHardwareAccelerators", options, _CPU)
    extra = litert.make("CreateOpaqueOptions", b"runtime_options_string", _PAYLOAD, _KEEP_PAYLOAD)
    litert.call("AddOpaqueOptions", options, extra)
    compiled = litert.make("CreateCompiledModel", environment, graph, options)
    signature = litert.make("GetModelSignature", graph, _size(0))

    def buffers(direction: str, count: int) -> tuple[Any, Any]:
        handles = []
        for index in map(_size, range(count)):
            tensor = litert.make(f"GetSignature{direction}TensorByIndex", signature, index)
            tensor_type = ctypes.create_string_buffer(256)
            litert.call("GetRankedTensorType", tensor, tensor_type)
            needs = litert.make(
                f"GetCompiledModel{direction}BufferRequirements", compiled, _size(0), index
            )
            create = "CreateManagedTensorBufferFromRequirements"
            handles.append(litert.make(create, environment, tensor_type, needs))
        return _size(count), (ctypes.c_void_p * count)(*handles)

    tensors = *buffers("Input", len(loaded.inputs)), *buffers("Output", len(loaded.outputs))
    profiler = litert.make("CompiledModelGetProfiler", compiled)
    litert.call("RunCompiledModel", compiled, _size(0), *tensors)
    summaries: list[str] = []
    deadline = time.monotonic() + _SECONDS
    while len(summaries) < 3 or (len(summaries) < _MAX_RUNS and time.monotonic() < deadline):
        litert.call("ResetProfiler", profiler)
        litert.call("StartProfiler", profiler)
        litert.call("RunCompiledModel", compiled, _size(0), *tensors)
        litert.call("StopProfiler", profiler)
        summary = ctypes.string_at(litert.make("GetProfileSummary", profiler, compiled))
        summaries.append(summary.decode(errors="replace"))
    return op_times(summaries[0], summaries[-1])


def op_times(first: str, last: str) -> list[tuple[str, float]]:
    """Parse the first and the last of LiteRT's summaries into each kernel's time in one run.

    Each summary covers every run so far, so only the first counts the calls of one run.
    """
    tables = [text.partition("Run Order")[2].partition("Top by")[0] for text in (first, last)]
    return [
        (kind.replace("Delegate/", "XNNPACK "), float(mean_ms) * int(calls))
        for (kind, _, calls), (_, mean_ms, _) in zip(*map(_ROW.findall, tables))
    ]


def _size(value: int) -> ctypes.c_size_t:
    return ctypes.c_size_t(value)


class _Library:
    """Calls libLiteRt. Nothing is freed, because the process ends with the job."""

    def __init__(self) -> None:
        folder = Path(import_module("ai_edge_litert").__path__[0])
        path = next(folder.glob("libLiteRt.*"), None)
        if path is None:
            raise MachineError("--profile needs libLiteRt, which this ai-edge-litert lacks.")
        self._library = ctypes.CDLL(str(path))

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, f"LiteRt{name}")(*arguments):
            raise MachineError(f"LiteRT's profiler failed in {name} ({status}). Drop --profile.")

    def make(self, name: str, *arguments: Any) -> ctypes.c_void_p:
        """Call a function whose last argument receives a handle, and return that handle."""
        handle = ctypes.c_void_p()
        self.call(name, *arguments, ctypes.byref(handle))
        return handle
