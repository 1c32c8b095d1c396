"""Make and fill edgecnn's venv on a board. It sees the system's packages, and changes none."""

from __future__ import annotations

import subprocess
import sys
import venv
from pathlib import Path

from edgecnn.runtime.errors import MachineError

HOME = Path(".local/share/edgecnn")  # below the user's home folder


def make_environment() -> str:
    """Make the venv, and return its Python. It has no pip, as Debian may lack ensurepip."""
    folder = Path.home() / HOME / "venv"
    if Path(sys.prefix).resolve() != folder.resolve():
        venv.create(folder, system_site_packages=True, symlinks=True)
    return str(folder / "bin" / "python")


def install_wheels(folder: str) -> None:
    """Install a folder of wheels into this Python's environment. One of them is pip itself."""
    [pip] = Path(folder).glob("pip-*.whl")
    wheels = [str(path) for path in Path(folder).glob("*.whl")]
    # --ignore-installed, or pip would try to remove a broken copy from the system's folders.
    options = ["--isolated", "install", "--no-index", "--no-deps", "--ignore-installed"]
    done = subprocess.run(
        [sys.executable, str(pip / "pip"), *options, "--no-compile", *wheels],
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise MachineError(f"pip failed ({cause}). Check the free space, then try again.")
