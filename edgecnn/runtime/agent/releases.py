"""Install a model on a board as a release, and switch between releases atomically.

Each release is a folder that is complete, on disk and tested before anything points to it. It
holds a link to the `previous` one, so one rename of `current` is the whole of any switch.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from edgecnn.runtime.agent import service
from edgecnn.runtime.agent.environment import HOME
from edgecnn.runtime.agent.selftest import (
    DETECTOR_FILE,
    MODEL_FILE,
    PICTURES_FILE,
    RELEASE_FILE,
    RUNTIME_FILE,
    read_release,
)
from edgecnn.runtime.errors import InputError, MachineError

KEPT_RELEASES = 5

_RELEASE_FILES = (MODEL_FILE, DETECTOR_FILE, RUNTIME_FILE, RELEASE_FILE, PICTURES_FILE)
_RELEASE_NAME = re.compile(r"\d{8}-\d{6}-[a-z0-9_]{8}")


def deploy(service_options: dict[str, Any] | None) -> dict[str, Any]:
    """Deploy the files in the working directory, and install the service if it has options."""
    if service_options is not None:
        service.refuse_edited_unit()
    with _deploy_lock() as home:
        prefix = time.strftime("%Y%m%d-%H%M%S-")
        release = Path(tempfile.mkdtemp(prefix=prefix, dir=home / "releases"))
        for name in filter(os.path.isfile, _RELEASE_FILES):
            _fsync(Path(shutil.copy(name, release)))
        # To deploy one model twice must not cost the way back to the one before it.
        others = (old for old in _history(home) if _models(old) != _models(release))
        if previous := next(others, None):
            (release / "previous").symlink_to(Path("..", previous.name))
        return _switch(home, release, service_options)


def rollback() -> dict[str, Any]:
    """Switch to the release before the current one, if it still passes its self-test."""
    with _deploy_lock() as home:
        history = _history(home)
        if len(history) < 2:
            raise InputError("There is no earlier model to return to. Nothing was changed.")
        return _switch(home, history[1], None)


@contextmanager
def _deploy_lock() -> Iterator[Path]:
    """Keep other deploys out, and afterwards remove the releases that are not in the history."""
    import fcntl

    home = Path.home() / HOME
    (home / "releases").mkdir(parents=True, exist_ok=True)
    with (home / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MachineError("Another deploy is under way. Wait for it.") from None
        try:
            yield home
        finally:
            for release in {*(home / "releases").resolve().iterdir()} - {*_history(home)}:
                _remove_release(release)


def _remove_release(folder: Path) -> None:
    """Delete what a deploy wrote. A user's files stay, and so does a folder that they renamed."""
    if folder.is_symlink() or not _RELEASE_NAME.fullmatch(folder.name):
        return
    with suppress(OSError):
        for name in (*_RELEASE_FILES, "previous"):
            (folder / name).unlink(missing_ok=True)
        folder.rmdir()


def _history(home: Path) -> list[Path]:
    """Return the current release, and then those before it."""
    releases: list[Path] = []
    link = home / "current"
    while len(releases) < KEPT_RELEASES and (link / RELEASE_FILE).is_file():
        releases.append(link.resolve())
        link = releases[-1] / "previous"
    return releases


def _models(release: Path) -> tuple[str, str | None]:
    details = read_release(release)
    return details["sha256"], details.get("detector_sha256")


def _check_service(release: Path, fields: dict[str, Any]) -> None:
    """Refuse a release with which the service would fail, or would silently stop acting."""
    from edgecnn.runtime.camera.options import CameraOptions
    from edgecnn.runtime.live.log import check_log_path

    options = CameraOptions.from_json(fields)
    labels = read_release(release).get("labels")
    if labels is None and options.actions.has_receivers:
        raise InputError(
            "That release is from before edgecnn 0.5, and cannot carry out the service's actions. "
            "Deploy its model again. Nothing was switched."
        )
    if options.log:
        check_log_path(Path.home() / Path(options.log).expanduser(), rotates=True)
    try:
        options.actions.check_labels(labels or options.actions.on)
    except InputError as error:
        raise InputError(
            f"The service's {error} Deploy with --service and another --on. Nothing was switched."
        ) from error


def _switch(home: Path, release: Path, service_options: dict[str, Any] | None) -> dict[str, Any]:
    """Run a release's self-test in that release's runtime, and make it current if it passes."""
    if options := service_options or (service.is_installed() and service.read_options()):
        _check_service(release, options)
    command = [sys.executable, str(release / RUNTIME_FILE), "selftest"]
    test = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if test.returncode:
        cause = test.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = cause.replace("Error: ", "", 1) or f"The self-test died ({test.returncode})."
        raise MachineError(f"{cause} Nothing was switched.")
    for folder in (release, release.parent):
        _fsync(folder)
    link = home / ".next"
    link.unlink(missing_ok=True)
    link.symlink_to(Path("releases", release.name))
    link.replace(home / "current")
    _fsync(home)

    if service_options is not None:
        service.install(service_options)
    current, *earlier = (read_release(folder) for folder in _history(home))
    return {
        "folder": str(home / "current"),
        "python": sys.executable,
        "name": current["name"],
        "sha256": current["sha256"],
        "threads": current["threads"],
        "previous": earlier[0]["name"] if earlier else None,
        "self_test": json.loads(test.stdout),
        "service": service.restart(even_if_stopped=service_options is not None),
    }


def _fsync(path: Path) -> None:
    """Write through to the disk, since a board loses power as often as it is shut down."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
