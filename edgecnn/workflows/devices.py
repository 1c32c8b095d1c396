"""edgecnn device: save boards under names, check them, and install what they lack."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from edgecnn.devices.connection import connect
from edgecnn.devices.health import Check, Inspection, run_checks
from edgecnn.devices.saved import Device, find_device, forget_device, save_device, saved_devices
from edgecnn.devices.software import (
    find_software,
    manual_fix,
    missing_requirements,
    require_software,
    software_problems,
)
from edgecnn.devices.wheels import download_wheels
from edgecnn.progress import working
from edgecnn.results import short_repr
from edgecnn.runtime.errors import InputError, MachineError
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
    ready: bool  # to run a model
    checks: tuple[Check, ...]

    def __repr__(self) -> str:
        return short_repr(
            self,
            name=self.name,
            ready=self.ready,
            problems=[check.problem for check in self.checks if check.problem],
        )


@dataclass(frozen=True)
class DeviceSetup:
    name: str
    python: str
    installed: tuple[str, ...]  # the wheels' names


def add_device(
    name: str, host: str, *, ssh_config: str | Path | None = None, python: str = "python3"
) -> Device:
    """Save a board under a name, replacing one of that name. This does not connect to it."""
    config = Path(ssh_config).expanduser().absolute() if ssh_config else None
    device = Device(name, host, config, python)
    save_device(device)
    return device


def remove_device(name: str) -> DeviceList:
    """Forget a saved board, and return those that remain."""
    forget_device(name)
    return list_devices()


def list_devices() -> DeviceList:
    """Return the saved boards."""
    return DeviceList(tuple(saved_devices().values()))


def check_device(name: str) -> DeviceCheck:
    """Report what a device has, and the fix for each problem.

    Raise `MachineError`, with the first fix and this result, if it cannot run a model.
    """
    with connect(find_device(name)) as connection, working(f"Checking {name}"):
        software = find_software(connection)
        inspection = TypeAdapter(Inspection).validate_python(connection.run("inspect"))
    device = connection.device
    machine = connection.machine
    problems = software_problems(device, machine, software)
    problems.pop("pillow", None)  # a benchmark does without it
    result = DeviceCheck(
        name=name,
        device=machine,
        numpy=software.numpy.version,
        runtime=software.interpreter.version,
        ready=not problems,
        checks=tuple(run_checks(device, machine, software, inspection)),
    )
    if problems:
        problem, fix = next(iter(problems.values()))
        raise MachineError(f"{name}: {problem} {fix}", result)
    return result


def require_device(name: str) -> None:
    """Raise `MachineError` unless the device can run a model. It is quicker than a full check."""
    with connect(find_device(name)) as connection:
        require_software(connection)


def setup_device(name: str, *, wheels: str | Path | None = None) -> DeviceSetup:
    """Install what a saved board lacks into a venv of edgecnn's there, and use that from now on.

    The wheels are fetched here, or taken from the folder `wheels`, and sent over SSH.
    """
    wheel_folder = Path(wheels) if wheels else None
    if wheel_folder and not wheel_folder.is_dir():
        raise InputError(f"{wheel_folder} is not a folder. As --wheels, give a folder of wheels.")
    device = find_device(name)
    if name not in saved_devices():
        raise InputError(
            f"setup is for a saved board, and {name!r} is not one. "
            "Save it with `edgecnn device add NAME USER@HOST`."
        )
    with connect(device) as connection:
        if find_software(connection).complete:
            return DeviceSetup(name, device.python, ())
        with working(f"Making a venv on {name}"):
            device = replace(device, python=connection.run("make_environment"))

    with connect(device) as connection, tempfile.TemporaryDirectory() as scratch:
        machine = connection.machine
        software = find_software(connection)
        for package, (problem, _) in software_problems(device, machine, software).items():
            if fix := manual_fix(package, machine):
                raise MachineError(f"{name}: {problem} {fix}")
        if requirements := missing_requirements(machine, software):
            download_wheels(requirements, machine, software.libc, Path(scratch), wheel_folder)
        paths = sorted(Path(scratch).glob("*.whl"))
        if paths:
            with working(f"Installing on {name}"):
                for path in paths:
                    connection.put_bytes(f"wheels/{path.name}", path.read_bytes())
                connection.run("install_wheels", folder="wheels")
        require_software(connection, pillow=True, warn_if_busy=False)
    save_device(device)
    installed = tuple(path.name for path in paths if not path.name.startswith("pip-"))
    return DeviceSetup(name, device.python, installed)
