"""edgecnn's own venv on a board. The system's packages are seen and never changed."""

from __future__ import annotations

import subprocess
import sys
import venv
from pathlib import Path

from edgecnn.runtime.errors import MachineError

HOME = Path(".local/share/edgecnn")  # below the user's home folder


def make_environment() -> str:
    """Its Python. It has no pip, which Debian keeps in a package that may be absent."""
    folder = Path.home() / HOME / "venv"
    if Path(sys.prefix).resolve() != folder.resolve():
        venv.create(folder, system_site_packages=True, symlinks=True)
    return str(folder / "bin" / "python")


def install_wheels(folder: str) -> None:
    """Into the environment that this runs in. One of the wheels is pip itself."""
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
