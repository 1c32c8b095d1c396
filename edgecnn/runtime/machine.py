"""Describe the machine that this process runs on, with the standard library alone."""

from __future__ import annotations

import os
import platform
import re
import struct
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Machine:
    model: str
    machine: str  # the kernel's architecture, which says aarch64 under 32-bit Pi OS too
    bits: int  # of this Python
    cores: int | None
    system: str
    python: str
    board: str | None  # "pi" or "jetson"
    emulated: bool

    @property
    def as_cpu(self) -> str:
        return f"{self.model} (CPU, {self.cores} cores)"


def describe_machine(root: Path = Path("/")) -> Machine:
    """Identify this machine. Tests give another `root` for /proc and /etc."""
    cpuinfo = read_text(root / "proc/cpuinfo")
    model = (
        read_text(root / "proc/device-tree/model").strip("\0\n ")
        or _field(cpuinfo, "Model")
        or _field(cpuinfo, "model name")
        or _processor_name()
    )
    board = None
    if model.startswith("Raspberry Pi"):
        board = "pi"
    elif "Jetson" in model or (root / "etc/nv_tegra_release").exists():
        board = "jetson"
    return Machine(
        model=model,
        machine=platform.machine(),
        bits=8 * struct.calcsize("P"),
        cores=os.cpu_count(),
        system=platform.system(),
        python=platform.python_version(),
        board=board,
        emulated="qemu-user" in model,
    )


def peak_rss_bytes() -> int | None:
    """Return this process's peak resident memory, or None where that is not known."""
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Not getrusage: on Linux its peak carries over from the process that started this one.
    kilobytes = _field(read_text(Path("/proc/self/status")), "VmHWM")
    return 1024 * int(kilobytes.split()[0]) if kilobytes else None


def _processor_name() -> str:
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    return platform.processor() or "unknown processor"


def _field(text: str, name: str) -> str:
    match = re.search(rf"^{name}\s*:\s*(.+)$", text, re.MULTILINE)
    return match.group(1).strip() if match else ""


def read_text(path: Path) -> str:
    """Return a file's text, or an empty string if it cannot be read."""
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
