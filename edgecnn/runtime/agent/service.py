"""The systemd unit that runs the deployed model on the camera. It needs no root."""

from __future__ import annotations

import getpass
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

from edgecnn.runtime.agent.environment import HOME
from edgecnn.runtime.agent.selftest import RUNTIME_FILE
from edgecnn.runtime.agent.sensors import tool_output
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.files import replacing

UNIT = "edgecnn-camera.service"
# These are in the board's edgecnn folder.
OPTIONS_FILE = "service.json"
EVENTS_FILE = "events.jsonl"
UNSURE_FOLDER = "unsure"

_UNITS = Path(".config/systemd/user")
_TEMPLATE = """\
[Unit]
Description=edgecnn camera
# A camera that was unplugged may be back in an hour.
StartLimitIntervalSec=0

[Service]
# It counts as started at its first classified frame.
Type=notify
# These are not options, which the runtime of an earlier release would refuse after a rollback.
Environment={source} EDGECNN_SMOOTH={smooth}
Environment=EDGECNN_SERVICE=1
# To keep a stream's password out of this file, set EDGECNN_SOURCE in that one.
EnvironmentFile=-%h/{home}/camera.env
ExecStart={python} {runtime} camera
WorkingDirectory=%h
Restart=on-failure
RestartSec=5

[Install]
WantedBy=default.target
"""
# The lines that differ from one deploy, or one release, to the next.
_VARIABLE_LINE = re.compile(
    r'Environment="EDGECNN_SOURCE=[^"]*"( EDGECNN_SMOOTH=\S+)?|ExecStart="[^"]*" "[^"]*" camera'
)


def unit_text(python: str, runtime: str, source: str, smooth: float) -> str:
    """Return the content of the unit file."""
    return _TEMPLATE.format(
        source=_quoted(f"EDGECNN_SOURCE={source}"),
        smooth=float(smooth),
        home=HOME,
        python=_quoted(python),
        runtime=_quoted(runtime.replace("$", "$$")),
    )


def refuse_edited_unit() -> None:
    """Refuse to overwrite a unit with any line that edgecnn would not have written."""
    unit = Path.home() / _UNITS / UNIT
    lines = unit.read_text(encoding="utf-8", errors="replace").split("\n") if unit.exists() else []
    fixed_lines = unit_text("", "", "", 0).split("\n")
    if not all(line in fixed_lines or _VARIABLE_LINE.fullmatch(line) for line in lines):
        raise InputError(
            f"{unit} is not as edgecnn wrote it. Deploy without --service to keep it, or delete it "
            f"and put your changes in `systemctl --user edit {UNIT}`."
        )


def install(options: dict[str, Any]) -> None:
    """Write the unit and its `CameraOptions`, and enable it as `systemctl --user enable` would."""
    with replacing(Path.home() / HOME / OPTIONS_FILE) as scratch:
        scratch.touch(0o600)  # it may hold passwords
        scratch.write_text(json.dumps(options, indent=1), encoding="utf-8")
    unit = Path.home() / _UNITS / UNIT
    runtime = Path.home() / HOME / "current" / RUNTIME_FILE
    with replacing(unit) as scratch:
        text = unit_text(sys.executable, str(runtime), options["source"], options["smooth"])
        scratch.write_text(text, encoding="utf-8")
    wanted = unit.parent / "default.target.wants" / UNIT
    wanted.parent.mkdir(exist_ok=True)
    if not wanted.is_symlink():
        wanted.symlink_to(unit)
    # Or it would stop at logout, and not start at boot.
    tool_output("loginctl", "--no-ask-password", "enable-linger")


def read_options() -> dict[str, Any] | None:
    """Return the options that `install` stored, if any."""
    path = Path.home() / HOME / OPTIONS_FILE
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else None
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged. Deploy again with --service.") from error


def is_installed() -> bool:
    return (Path.home() / _UNITS / UNIT).exists()


def restart(*, even_if_stopped: bool) -> dict[str, Any] | None:
    """Restart the unit, and return its state afterwards, or None if there is no unit."""
    unit = Path.home() / _UNITS / UNIT
    if not unit.exists():
        return None
    problem = _systemctl("daemon-reload")
    failure = problem or _systemctl("restart" if even_if_stopped else "try-restart", UNIT)
    user = getpass.getuser()
    return {
        "unit": str(unit),
        "running": not failure and is_running(),
        "failed": bool(failure) and not problem,
        "starts_at_boot": "Linger=yes" in tool_output("loginctl", "show-user", user),
        "problem": problem,
        "page": _page_url(),
    }


def is_running() -> bool:
    return is_installed() and not _systemctl("is-active", UNIT)


def announce_ready() -> None:
    """Tell systemd that the service is ready, if systemd started this process."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(b"READY=1", re.sub("^@", "\0", address))


def _page_url() -> str | None:
    from edgecnn.runtime.live.web import Web

    web = (read_options() or {}).get("web")
    return Web(**web).url(web["port"]) if web else None


def _systemctl(*arguments: str) -> str | None:
    """Run `systemctl --user`. Return why it failed, or None if it did not."""
    try:
        done = subprocess.run(
            ["systemctl", "--user", *arguments], stdin=subprocess.DEVNULL, capture_output=True
        )
    except FileNotFoundError:
        return "systemd is not installed"
    complaint = done.stderr.decode(errors="replace").strip().partition("\n")[0]
    return (complaint or f"status {done.returncode}") if done.returncode else None


def _quoted(text: str) -> str:
    """Quote any text as one word of a unit file."""
    escaped = "".join(f"\\x{ord(c):02x}" if c < " " or c in '\\"' else c for c in text)
    return f'"{escaped.replace("%", "%%")}"'
