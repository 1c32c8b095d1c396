"""edgecnn device"""

from dataclasses import dataclass
from pathlib import Path

from edgecnn.bench.connection import connect
from edgecnn.bench.devices import Device, find_device, forget_device, save_device, saved_devices
from edgecnn.runtime.machine import Machine


@dataclass(frozen=True)
class DeviceList:
    devices: tuple[Device, ...]


@dataclass(frozen=True)
class DeviceCheck:
    name: str
    device: Machine
    numpy: str | None
    runtime: str | None


def add_device(
    name: str, host: str, *, ssh_config: Path | None = None, python: str = "python3"
) -> Device:
    """Save a board under a name, replacing one of that name. This does not connect to it."""
    device = Device(name, host, ssh_config.expanduser().absolute() if ssh_config else None, python)
    save_device(device)
    return device


def remove_device(name: str) -> DeviceList:
    forget_device(name)
    return list_devices()


def list_devices() -> DeviceList:
    return DeviceList(tuple(saved_devices().values()))


def check_device(name: str) -> DeviceCheck:
    """Connect, and raise `MachineError` with the fix unless the device can run a benchmark."""
    with connect(find_device(name)) as connection:
        software = connection.software()
        return DeviceCheck(name, connection.machine, software.numpy, software.runtime)
