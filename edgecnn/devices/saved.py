"""Save and look up devices: this machine, or a board that the system's ssh reaches."""

import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from edgecnn.locking import holding_locks, lock_folder
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.files import writing
from edgecnn.runtime.machine import describe_machine
from edgecnn.runtime.text import did_you_mean
from edgecnn.storage import read_record, write_record

LOCAL = "local"
DEVICES_FORMAT = 1

_EDITING_WAIT_SECONDS = 20
_NAME = re.compile(r"\w[\w.-]*")
# Nothing that ssh could take for an option, or that a ProxyCommand's shell could act on.
_HOST = re.compile(r"(ssh://)?(\w[\w.@+-]*@)?[\w:\[][\w.:%\[\]-]*")
_SSH_OPTIONS = (
    "ConnectTimeout=15",
    "ServerAliveInterval=10",
    "ServerAliveCountMax=3",
    "ClearAllForwardings=yes",
    "ForwardX11=no",  # with a forwarded display, a Jetson's camera does not start
    "RemoteCommand=none",
)


@dataclass(frozen=True)
class Device:
    """Where to run a model, and with which Python."""

    name: str
    host: str | None = None  # None: this machine
    ssh_config: Path | None = None
    python: str = "python3"

    def python_command(self, code: str) -> list[str]:
        """Return the command that runs a line of Python on the device."""
        if self.host is None:
            return [sys.executable, "-c", code]
        config = ["-F", str(self.ssh_config)] if self.ssh_config else []
        options = [word for option in _SSH_OPTIONS for word in ("-o", option)]
        # Quoting would hide `~` from the shell, and ssh starts in the home folder anyway.
        python = re.sub(r"^~/", "./", self.python)
        return ["ssh", "-T", *config, *options, "--", self.host, shlex.join([python, "-c", code])]


@dataclass(frozen=True)
class _SavedDevices:
    format: int = DEVICES_FORMAT
    devices: list[Device] = field(default_factory=list)


def devices_file() -> Path:
    return platformdirs.user_config_path("edgecnn") / "devices.json"


def saved_devices() -> dict[str, Device]:
    """Return the saved boards, by name."""
    if not devices_file().exists():
        return {}
    saved = read_record(devices_file(), _SavedDevices, newest_format=DEVICES_FORMAT)
    return {device.name: device for device in saved.devices}


def save_device(device: Device) -> None:
    """Check a board's name and host, and save it in place of any of that name."""
    if not _NAME.fullmatch(device.name) or device.name == LOCAL:
        raise InputError(
            f"{device.name!r} cannot name a device. Use letters, digits, dots and dashes, "
            f"and not {LOCAL!r}."
        )
    _check_host(device.host or "")
    if device.ssh_config and not device.ssh_config.is_file():
        raise InputError(f"The SSH config {device.ssh_config} does not exist. Check the path.")
    with _editing_devices() as devices:
        devices[device.name] = device


def forget_device(name: str) -> None:
    with _editing_devices() as devices:
        if devices.pop(name, None) is None:
            raise InputError(
                f"No device is saved as {name!r}.{did_you_mean(name, devices)} "
                "`edgecnn device list` shows the saved ones."
            )


def find_device(name: str) -> Device:
    """Look up "local", a saved name, USER@HOST, or the kind of board that this machine is.

    It never guesses a host, and never lets this machine stand in for a board.
    """
    if name == LOCAL:
        return Device(LOCAL)
    devices = saved_devices()
    if name in devices:
        return devices[name]
    if not _NAME.fullmatch(name):
        _check_host(name)
        if "@" in name or name.startswith("ssh://"):
            return Device(name, host=name)
    if describe_machine().board == name:
        return Device(name)
    example = name if _NAME.fullmatch(name) else "NAME"
    raise InputError(
        f"No device is saved as {name!r}.{did_you_mean(name, devices)} "
        f"Add it with `edgecnn device add {example} USER@HOST`."
    )


def _check_host(host: str) -> None:
    if not _HOST.fullmatch(host):
        raise InputError(
            f"{host!r} is not a host. Give USER@HOST or an alias from your SSH config, "
            "without spaces, quotes or a leading dash."
        )
    if host.count(":") == 1 and not host.startswith("ssh://"):
        raise InputError(f"ssh does not take a port as in {host!r}. Write ssh://{host} instead.")


@contextmanager
def _editing_devices() -> Iterator[dict[str, Device]]:
    """Hold a lock from reading to writing, so that two commands lose neither's device."""
    with holding_locks(), writing(devices_file()):
        lock_folder(devices_file().parent, _EDITING_WAIT_SECONDS)
        devices = saved_devices()
        yield devices
        # The file may be a link into the user's dotfiles.
        write_record(devices_file().resolve(), _SavedDevices(devices=list(devices.values())))
