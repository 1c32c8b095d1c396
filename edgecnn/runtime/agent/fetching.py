"""The board's end of `edgecnn fetch`: send the service's unsure photos, and then remove them."""

from __future__ import annotations

import base64
from pathlib import Path

from edgecnn.runtime.agent.jobs import send_event
from edgecnn.runtime.agent.service import read_options
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.live.unsure_photos import read_guess


def send_photos() -> None:
    """Send each photo that the service saved, oldest first. Other files are left alone."""
    for path in sorted(_folder().glob("[!.]*.jpg")):
        if guess := read_guess(path):
            jpeg = base64.b64encode(path.read_bytes()).decode()
            send_event({"name": path.name, "jpeg": jpeg, **guess})


def remove_photos(names: list[str]) -> None:
    """Remove photos that the workstation now has on its disk."""
    folder = _folder()
    for name in names:
        (folder / name).unlink(missing_ok=True)


def _folder() -> Path:
    options = read_options()
    if not options:
        raise InputError(
            "No service there keeps photos. Install one with `edgecnn deploy MODEL --service`."
        )
    return Path.home() / Path(options["save_unsure"]).expanduser()
