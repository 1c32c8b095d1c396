"""Fetch, on the workstation, the wheels for a board's Python. The board needs no network."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from edgecnn.devices.software import python_version
from edgecnn.progress import working
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.machine import Machine


def platform_tags(machine: Machine, libc: str) -> list[str]:
    """Return the wheel tags that a board with this glibc accepts, the newest first."""
    # 32-bit Pi OS boots a 64-bit kernel, which calls itself aarch64.
    arch = "armv7l" if machine.bits == 32 and machine.machine.startswith("a") else machine.machine
    newest = int(libc.split(".")[1]) if libc.startswith("2.") else 17
    return [*(f"manylinux_2_{n}_{arch}" for n in range(newest, 16, -1)), f"manylinux2014_{arch}"]


def download_wheels(
    requirements: Sequence[str], machine: Machine, libc: str, into: Path, store: Path | None
) -> None:
    """Download pip and the requirements `into` a folder, from pip's index or from `store`."""
    python = ".".join(map(str, python_version(machine)))
    command = [sys.executable, "-P", "-m", "pip", "download", "--quiet", "--dest", str(into)]
    # The interpreters' other dependencies are for their converters and tools.
    command += ["--no-deps", "--only-binary=:all:", "--python-version", python]
    command += [f"--platform={tag}" for tag in platform_tags(machine, libc)]
    command += ["--no-index", "--find-links", str(store)] if store else []
    with working(f"Fetching {', '.join(requirements)}"):
        done = subprocess.run(
            [*command, "--disable-pip-version-check", "pip", *requirements],
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        remedy = f"Add it to {store}" if store else "Check this machine's network, or give --wheels"
        raise MachineError(
            f"pip found no wheel for {machine.bits}-bit Python {python} on {machine.machine} "
            f"({cause.removeprefix('ERROR: ')}). {remedy}."
        )
