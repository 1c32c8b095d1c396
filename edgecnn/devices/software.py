"""Find what a device has installed, and which packages would complete it."""

import logging
import shlex
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from edgecnn.devices.connection import Connection
from edgecnn.devices.saved import Device
from edgecnn.runtime.agent.service import UNIT
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.machine import Machine

logger = logging.getLogger(__name__)

LITERT = "ai-edge-litert"
_TFLITE = "tflite-runtime"
_APT = {"numpy": "python3-numpy", "pillow": "python3-pil"}

SAMPLE_MODEL = Path(__file__).with_name("sample.tflite")


@dataclass(frozen=True)
class Package:
    version: str | None
    error: str | None  # it is there, and does not work

    @property
    def works(self) -> bool:
        return bool(self.version) and not self.error


@dataclass(frozen=True)
class Software:
    """The reply to the agent's `probe` job."""

    numpy: Package
    pillow: Package
    interpreter: Package
    delegate: str | None  # that took an int8 model
    libc: str
    busy: bool = False  # the deployed camera service is running

    @property
    def complete(self) -> bool:
        return self.numpy.works and self.pillow.works and self.interpreter.works


def find_software(connection: Connection) -> Software:
    """Try the packages on a device, by running a tiny int8 model there."""
    connection.put_bytes("sample.tflite", SAMPLE_MODEL.read_bytes())
    return TypeAdapter(Software).validate_python(connection.run("probe", model="sample.tflite"))


def require_software(
    connection: Connection, *, pillow: bool = False, warn_if_busy: bool = True
) -> Software:
    """Raise `MachineError`, with the fix, unless the device can run a model.

    `pillow` requires Pillow too. `warn_if_busy` warns if the deployed camera service is running.
    """
    software = find_software(connection)
    problems = software_problems(connection.device, connection.machine, software)
    for name, (problem, fix) in problems.items():
        if pillow or name != "pillow":
            raise MachineError(f"{connection.device.name}: {problem} {fix}")
    if warn_if_busy and software.busy:
        logger.warning(
            f"{UNIT} is running on {connection.device.name}. It holds the camera, and skews any "
            f"timing. To stop it there: `systemctl --user stop {UNIT}`."
        )
    return software


def software_problems(
    device: Device, machine: Machine, software: Software
) -> dict[str, tuple[str, str]]:
    """Return the problem and the fix for each of numpy, interpreter and pillow that fails."""
    problems = {}
    for name, title in (
        ("numpy", "NumPy"),
        ("interpreter", "The TFLite interpreter"),
        ("pillow", "Pillow"),
    ):
        package: Package = getattr(software, name)
        if package.error:
            problems[name] = f"{title} does not work ({package.error})."
        elif not package.version and name != "interpreter":
            problems[name] = f"{title} is not installed."
        elif not package.version:
            problems[name] = "No TFLite interpreter is installed."
    return {name: (text, _fix(name, device, machine, software)) for name, text in problems.items()}


def interpreter_for(machine: Machine) -> str | None:
    """Return the interpreter package that has a wheel for this machine, if any has."""
    python = python_version(machine)
    if machine.bits == 64 and python >= (3, 10):
        return LITERT
    return _TFLITE if python <= (3, 11) else None


def python_version(machine: Machine) -> tuple[int, ...]:
    return tuple(int(part) for part in machine.python.split(".")[:2])


def missing_requirements(machine: Machine, software: Software) -> list[str]:
    """Return the pip requirements that would complete a device.

    A working NumPy is left alone, since picamera2 and OpenCV are built against it.
    """
    wanted = []
    if not software.interpreter.works:
        interpreter = interpreter_for(machine)
        assert interpreter
        wanted.append(interpreter)
    numpy_is_too_new = wanted == [_TFLITE] and not (software.numpy.version or "1.").startswith("1.")
    if not software.numpy.works or numpy_is_too_new:
        # Debian's packages for Python 3.11 and before are built against NumPy 1.
        wanted.append("numpy<2" if python_version(machine) <= (3, 11) else "numpy")
    return wanted if software.pillow.works else [*wanted, "pillow"]


def manual_fix(name: str, machine: Machine) -> str | None:
    """Return the fix for a package that `device setup` cannot install on this board."""
    if name == "interpreter" and interpreter_for(machine) is None:
        return (
            f"There is none for 32-bit Python {machine.python}. Install 64-bit Pi OS; or 32-bit "
            "Bookworm, whose Python is 3.11."
        )
    if name in _APT and machine.bits == 32:
        return f"Run `sudo apt install {_APT[name]}` on the board."
    return None


def pip_command(requirements: list[str], software: Software) -> str:
    """Return a command for the user to type. It holds a working NumPy at its version.

    LiteRT's dependencies would otherwise bring a newer one, beside which picamera2 does not load.
    """
    if LITERT in requirements and software.numpy.works:
        requirements = [*requirements, f"numpy=={software.numpy.version}"]
    return shlex.join(["pip", "install", *requirements])


def _fix(name: str, device: Device, machine: Machine, software: Software) -> str:
    if fix := manual_fix(name, machine) or manual_fix("interpreter", machine):
        return fix
    by_hand = pip_command(missing_requirements(machine, software), software)
    if device.host is None:
        return f"Run `{by_hand}`."
    if device.name == device.host:
        return f"Run `edgecnn device add NAME {device.host}`, then `edgecnn device setup NAME`."
    return (
        f"Run `edgecnn device setup {device.name}`; or there, in a venv made with "
        f"--system-site-packages, `{by_hand}`."
    )
