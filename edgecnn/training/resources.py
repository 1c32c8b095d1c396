"""Sample what an epoch uses of the machine. What cannot be read is None, and never 0."""

import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psutil
import pynvml

from edgecnn.runs.records import Usage

UNNAMED_GPU = "an NVIDIA card"

_SECONDS_BETWEEN_SAMPLES = 0.5


@contextmanager
def driver_gpus() -> Iterator[list[Any]]:
    """Yield NVML's handle for each GPU. Without a driver there are none."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        yield []
        return
    try:
        handles = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # such as one that a container hides
                handles.append(pynvml.nvmlDeviceGetHandleByIndex(index))
        yield handles
    finally:
        pynvml.nvmlShutdown()


@contextmanager
def monitor_usage(*, gpus: int) -> Iterator[Callable[[], Usage]]:
    """Sample the CPU, memory and `gpus` GPUs, and yield a function that gives the means so far."""
    process = psutil.Process()
    stop = threading.Event()
    samples = []
    start = time.perf_counter()
    start_cpu = time.process_time()

    def keep_sampling(handles: Sequence[Any]) -> None:
        while not stop.wait(_SECONDS_BETWEEN_SAMPLES):
            samples.append(_sample(process, handles))

    def usage() -> Usage:
        busy = (time.process_time() - start_cpu) / (time.perf_counter() - start)
        columns = zip(*samples or [_sample(process, used)], strict=True)
        ram, gpu_load, gpu_memory, watts = map(_mean, columns)
        assert ram
        cpu_percent = min(100 * busy / core_count(), 100)
        ram_percent = 100 * ram / psutil.virtual_memory().total
        return Usage(cpu_percent, ram_percent, int(ram), gpu_load, gpu_memory, watts)

    with driver_gpus() as handles:
        used = visible_gpus(handles)[:gpus] if gpus and is_gpu_order_known(handles) else []
        sampler = threading.Thread(target=keep_sampling, args=[used], daemon=True)
        sampler.start()
        try:
            yield usage
        finally:
            stop.set()
            sampler.join()


def _sample(process: psutil.Process, handles: Sequence[Any]) -> tuple[float | None, ...]:
    """Read the process's memory in bytes, the GPUs' load and memory in percent, and their watts."""

    def each(read: Callable[[Any], float]) -> list[float]:
        try:
            return [read(handle) for handle in handles]
        except pynvml.NVMLError:  # a Jetson or a MIG slice lacks some of these
            return []

    def memory_percent(handle: Any) -> float:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        return float(100 * memory.used / memory.total)

    loads = each(lambda handle: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu)
    milliwatts = each(pynvml.nvmlDeviceGetPowerUsage)
    watts = sum(milliwatts) / 1000 if milliwatts else None
    return process.memory_info().rss, _mean(loads), _mean(each(memory_percent)), watts


def visible_gpus(handles: Sequence[Any]) -> list[Any]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES allows, which NVML itself ignores."""
    names = os.getenv("CUDA_VISIBLE_DEVICES")
    if names is None:
        return list(handles)
    return [
        handle
        for name in map(str.strip, names.split(","))
        for index, handle in enumerate(handles)
        if name == str(index)
        or (name.startswith("GPU-") and pynvml.nvmlDeviceGetUUID(handle).startswith(name))
    ]


def is_gpu_order_known(handles: Sequence[Any]) -> bool:
    """Return whether CUDA numbers the GPUs as NVML does. Left alone, it puts the fastest first."""
    by_uuid = os.getenv("CUDA_VISIBLE_DEVICES", "").startswith("GPU-")
    if by_uuid or os.getenv("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return True
    return len({gpu_name(handle) for handle in handles}) < 2


def gpu_name(handle: Any) -> str:
    try:
        return str(pynvml.nvmlDeviceGetName(handle))
    except pynvml.NVMLError:
        return UNNAMED_GPU


def core_count() -> int:
    """Return the number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count() or 1


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None
