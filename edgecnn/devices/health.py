"""What `device check` reports: each fact about a board, and the fix where it is a problem."""

from dataclasses import dataclass

from edgecnn.devices.saved import Device
from edgecnn.devices.software import LITERT, Package, Software, pip_command, software_problems
from edgecnn.runtime.agent.readings import POWER_LIMIT, UNDER_VOLTAGE, Reading
from edgecnn.runtime.machine import Machine

UNKNOWN = "unknown"

_JOIN_VIDEO = "Run `sudo usermod -aG video $USER` on the board, and log in again."
_GOVERNOR = "/sys/devices/system/cpu/cpu*/cpufreq/scaling_governor"


@dataclass(frozen=True)
class Inspection:
    picamera2: Package
    opencv: Package
    gstreamer: bool
    pi_cameras: list[str]
    csi_cameras: list[str]
    usb_cameras: dict[str, bool]  # whether this user may open each
    governor: str | None
    reading: Reading
    vcgencmd: str
    power_mode: str | None
    has_maxn: bool
    tensorrt: str | None


@dataclass(frozen=True)
class Check:
    subject: str
    found: str
    problem: str | None = None
    fix: str | None = None


def run_checks(
    device: Device, machine: Machine, software: Software, seen: Inspection
) -> list[Check]:
    problems = software_problems(device, machine, software)
    packages = {"numpy": "NumPy", "pillow": "Pillow", "interpreter": "Interpreter"}
    found = [
        Check("Board", f"{machine.model}, {machine.cores} cores"),
        _userland(machine),
        Check("Python", machine.python),
        *(
            Check(title, getattr(software, name).version or "none", *problems.get(name, ()))
            for name, title in packages.items()
        ),
        _kernels(machine, software),
        _camera(machine, software, seen),
        _governor(seen.governor),
        _power(machine, seen),
    ]
    if machine.board == "jetson":
        missing = "trtexec is missing, so the GPU cannot be benchmarked."
        advice = () if seen.tensorrt else (missing, "Run `sudo apt install nvidia-jetpack` there.")
        found.append(Check("TensorRT", seen.tensorrt or "none", *advice))
    return found


def _userland(machine: Machine) -> Check:
    found = f"{machine.bits}-bit, on a kernel for {machine.machine}"
    if machine.bits == 64:
        return Check("Userland", found)
    problem = "A 32-bit system has only the older tflite-runtime, and slower kernels."
    return Check("Userland", found, problem, "Install 64-bit Pi OS, on a Pi 3 or newer.")


def _kernels(machine: Machine, software: Software) -> Check:
    if software.delegate != "none":
        return Check("int8 kernels", software.delegate or UNKNOWN)
    fix = f"Run `{pip_command([LITERT], software)}` in the venv there."
    if machine.bits == 32:
        fix = "Install 64-bit Pi OS."
    return Check("int8 kernels", "built-in", "Without XNNPACK, int8 is several times slower.", fix)


def _camera(machine: Machine, software: Software, seen: Inspection) -> Check:
    cameras = [*seen.pi_cameras, *seen.csi_cameras, *seen.usb_cameras]
    found = ", ".join(cameras) or "none found"
    for name, package in (("picamera2", seen.picamera2), ("OpenCV", seen.opencv)):
        if package.error:
            fix = f"Run `sudo apt install --reinstall python3-{name.lower()}` on the board."
            if "numpy" in package.error.lower():
                fix = (
                    f"It was built for another NumPy than {software.numpy.version}. Run `pip "
                    "uninstall numpy` in the venv, so that the system's is used."
                )
            return Check("Camera", found, f"{name} does not load ({package.error}).", fix)
    install_opencv = "Run `sudo apt install python3-opencv` on the board."
    if not all(seen.usb_cameras.values()):
        return Check("Camera", found, "This user may not open it.", _JOIN_VIDEO)
    if seen.usb_cameras and not (seen.opencv.works or seen.pi_cameras):
        return Check("Camera", found, "A USB camera needs OpenCV.", install_opencv)
    if seen.csi_cameras and not seen.gstreamer:
        problem = "A CSI camera needs OpenCV with GStreamer, which pip's lacks."
        return Check("Camera", found, problem, f"Uninstall pip's opencv-python. {install_opencv}")
    if machine.board == "pi" and not cameras and not seen.picamera2.version:
        fix = "Run `sudo apt install python3-picamera2`, and use a venv that sees system packages."
        return Check("Camera", found, "A Pi camera cannot be seen without picamera2.", fix)
    return Check("Camera", found)


def _governor(governor: str | None) -> Check:
    if governor in (None, "performance"):
        return Check("Governor", governor or UNKNOWN)
    problem = "The clock changes with the load, which makes timings less steady."
    fix = f"For a benchmark, run `echo performance | sudo tee {_GOVERNOR}`."
    return Check("Governor", governor or UNKNOWN, problem, fix)


def _power(machine: Machine, seen: Inspection) -> Check:
    reading = seen.reading
    now = reading.flags or ()
    earlier = [name for name, count in (reading.past or {}).items() if count and name not in now]
    facts = [
        *([f"mode {seen.power_mode}"] if seen.power_mode else []),
        *([f"{reading.celsius:.0f} °C"] if reading.celsius is not None else []),
        *([f"{reading.watts:.1f} W"] if reading.watts is not None else []),
        *now,
        *(f"{name} since boot" for name in earlier),
    ]
    if not (now or earlier):
        facts.append("throttling unknown" if reading.flags is None else "not throttled")
    found, flags = ", ".join(facts), {*now, *earlier}
    if UNDER_VOLTAGE in flags:
        fix = "Use the official supply with a short cable, and unplug what else draws on it."
        return Check("Power", found, "The supply is too weak, which slows the clock.", fix)
    if flags == {POWER_LIMIT}:
        problem = "The module has reached its own limit on current, which slows the clock."
        return Check("Power", found, problem, "For steady timings, choose a lower nvpmodel mode.")
    if flags:
        return Check("Power", found, "It gets too hot, which slows the clock.", "Fit a fan.")
    if seen.vcgencmd and "throttled=" not in seen.vcgencmd:
        complaint = seen.vcgencmd.partition("\n")[0]
        return Check("Power", found, f"vcgencmd fails ({complaint}).", _JOIN_VIDEO)
    if machine.board == "pi" and not seen.vcgencmd:
        fix = "Run `sudo apt install raspi-utils`, or libraspberrypi-bin on Ubuntu."
        return Check("Power", found, "Without vcgencmd, under-voltage goes unnoticed.", fix)
    if seen.power_mode and seen.has_maxn and not seen.power_mode.startswith("MAXN"):
        fix = "For full speed, find MAXN's ID in /etc/nvpmodel.conf: `sudo nvpmodel -m ID`."
        return Check("Power", found, "This mode limits the clocks.", fix)
    return Check("Power", found)
