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
    """The reply to the agent's `inspect` job."""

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
    """One line of `device check`: what was looked at, what was found, and any problem."""

    subject: str
    found: str
    problem: str | None = None
    fix: str | None = None


def run_checks(
    device: Device, machine: Machine, software: Software, inspection: Inspection
) -> list[Check]:
    """Check a device's system, packages, kernels, camera, clock and power."""
    problems = software_problems(device, machine, software)
    packages = {"numpy": "NumPy", "pillow": "Pillow", "interpreter": "Interpreter"}
    checks = [
        Check("Board", f"{machine.model}, {machine.cores} cores"),
        _check_userland(machine),
        Check("Python", machine.python),
        *(
            Check(title, getattr(software, name).version or "none", *problems.get(name, ()))
            for name, title in packages.items()
        ),
        _check_kernels(machine, software),
        _check_camera(machine, software, inspection),
        _check_governor(inspection.governor),
        _check_power(machine, inspection),
    ]
    if machine.board == "jetson":
        missing = "trtexec is missing, so the GPU cannot be benchmarked."
        advice = (
            () if inspection.tensorrt else (missing, "Run `sudo apt install nvidia-jetpack` there.")
        )
        checks.append(Check("TensorRT", inspection.tensorrt or "none", *advice))
    return checks


def _check_userland(machine: Machine) -> Check:
    status = f"{machine.bits}-bit, on a kernel for {machine.machine}"
    if machine.bits == 64:
        return Check("Userland", status)
    problem = "A 32-bit system has only the older tflite-runtime, and slower kernels."
    return Check("Userland", status, problem, "Install 64-bit Pi OS, on a Pi 3 or newer.")


def _check_kernels(machine: Machine, software: Software) -> Check:
    if software.delegate != "none":
        return Check("int8 kernels", software.delegate or UNKNOWN)
    fix = f"Run `{pip_command([LITERT], software)}` in the venv there."
    if machine.bits == 32:
        fix = "Install 64-bit Pi OS."
    return Check("int8 kernels", "built-in", "Without XNNPACK, int8 is several times slower.", fix)


def _check_camera(machine: Machine, software: Software, inspection: Inspection) -> Check:
    cameras = [*inspection.pi_cameras, *inspection.csi_cameras, *inspection.usb_cameras]
    status = ", ".join(cameras) or "none found"
    for name, package in (("picamera2", inspection.picamera2), ("OpenCV", inspection.opencv)):
        if package.error:
            fix = f"Run `sudo apt install --reinstall python3-{name.lower()}` on the board."
            if "numpy" in package.error.lower():
                fix = (
                    f"It was built for another NumPy than {software.numpy.version}. Run `pip "
                    "uninstall numpy` in the venv, so that the system's is used."
                )
            return Check("Camera", status, f"{name} does not load ({package.error}).", fix)
    install_opencv = "Run `sudo apt install python3-opencv` on the board."
    if not all(inspection.usb_cameras.values()):
        return Check(
            "Camera", status, "This user has no permission to open the camera.", _JOIN_VIDEO
        )
    if inspection.usb_cameras and not (inspection.opencv.works or inspection.pi_cameras):
        return Check("Camera", status, "A USB camera needs OpenCV.", install_opencv)
    if inspection.csi_cameras and not inspection.gstreamer:
        problem = "A CSI camera needs OpenCV with GStreamer, which pip's lacks."
        return Check("Camera", status, problem, f"Uninstall pip's opencv-python. {install_opencv}")
    if machine.board == "pi" and not cameras and not inspection.picamera2.version:
        fix = "Run `sudo apt install python3-picamera2`, and use a venv that sees system packages."
        return Check("Camera", status, "A Pi camera cannot be seen without picamera2.", fix)
    return Check("Camera", status)


def _check_governor(governor: str | None) -> Check:
    if governor in (None, "performance"):
        return Check("Governor", governor or UNKNOWN)
    problem = "The clock changes with the load, which makes timings less steady."
    fix = f"For a benchmark, run `echo performance | sudo tee {_GOVERNOR}`."
    return Check("Governor", governor or UNKNOWN, problem, fix)


def _check_power(machine: Machine, inspection: Inspection) -> Check:
    reading = inspection.reading
    now = reading.flags or ()
    earlier = [name for name, count in (reading.past or {}).items() if count and name not in now]
    facts = [
        *([f"mode {inspection.power_mode}"] if inspection.power_mode else []),
        *([f"{reading.celsius:.0f} °C"] if reading.celsius is not None else []),
        *([f"{reading.watts:.1f} W"] if reading.watts is not None else []),
        *now,
        *(f"{name} since boot" for name in earlier),
    ]
    if not (now or earlier):
        facts.append("throttling unknown" if reading.flags is None else "not throttled")
    status = ", ".join(facts)
    flags = {*now, *earlier}
    if UNDER_VOLTAGE in flags:
        fix = "Use the official supply with a short cable, and unplug what else draws on it."
        return Check("Power", status, "The supply is too weak, which slows the clock.", fix)
    if flags == {POWER_LIMIT}:
        problem = "The module has reached its current limit, which slows the clock."
        return Check("Power", status, problem, "For steady timings, choose a lower nvpmodel mode.")
    if flags:
        return Check(
            "Power", status, "The board gets too hot, which slows the clock.", "Fit a fan."
        )
    if inspection.vcgencmd and "throttled=" not in inspection.vcgencmd:
        complaint = inspection.vcgencmd.partition("\n")[0]
        return Check("Power", status, f"vcgencmd fails ({complaint}).", _JOIN_VIDEO)
    if machine.board == "pi" and not inspection.vcgencmd:
        fix = "Run `sudo apt install raspi-utils`, or libraspberrypi-bin on Ubuntu."
        return Check("Power", status, "Without vcgencmd, under-voltage goes unnoticed.", fix)
    if (
        inspection.power_mode
        and inspection.has_maxn
        and not inspection.power_mode.startswith("MAXN")
    ):
        fix = "For full speed, find MAXN's ID in /etc/nvpmodel.conf: `sudo nvpmodel -m ID`."
        return Check("Power", status, "This mode limits the clocks.", fix)
    return Check("Power", status)
