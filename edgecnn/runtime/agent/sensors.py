"""Read whatever sensors this board has. Uses the standard library alone."""

from __future__ import annotations

import shutil
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from edgecnn.runtime.agent import readings
from edgecnn.runtime.agent.readings import Reading
from edgecnn.runtime.machine import describe_machine, read_text

_INTERVAL_SECONDS = 0.5
_SLOWDOWN_READINGS = 200  # after this many, readings are four times as far apart


def tool_output(*command: str) -> str:
    """Return all that a command prints, even if it fails, or nothing if it is not installed."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return (done.stdout + done.stderr).decode(errors="replace").strip()


def seconds_for_a_power_reading() -> float:
    """Return how long work must last for a reading of the power to fall within it."""
    return 2 * _INTERVAL_SECONDS if shutil.which("vcgencmd") or shutil.which("tegrastats") else 0


def read_pi() -> Reading:
    """Read a Raspberry Pi's sensors through vcgencmd."""
    now = time.time()
    watts, rails = readings.pi_power(tool_output("vcgencmd", "pmic_read_adc"))
    flags, past = readings.pi_flags(tool_output("vcgencmd", "get_throttled"))
    celsius = readings.pi_celsius(tool_output("vcgencmd", "measure_temp"))
    megahertz = readings.pi_megahertz(tool_output("vcgencmd", "measure_clock", "arm"))
    return Reading(now, celsius, megahertz, watts, rails, flags, past)


def with_linux_sensors(reading: Reading, root: Path = Path("/sys")) -> Reading:
    """Fill in from the kernel what the board's tool did not give."""

    def number(path: Path) -> int | None:
        text = read_text(path).strip()
        return int(text) if text.isdigit() else None

    if reading.celsius is None and (value := number(root / "class/thermal/thermal_zone0/temp")):
        reading = replace(reading, celsius=value / 1000)
    clock = root / "devices/system/cpu/cpu0/cpufreq/scaling_cur_freq"
    if reading.megahertz is None and (value := number(clock)):
        reading = replace(reading, megahertz=value / 1000)
    if reading.flags is not None:
        return reading
    # tegrastats has no throttle flag. The kernel slows a hot chip through cooling devices, and
    # counts the times that the supply's limit did.
    cooling_states = [
        number(device / "cur_state")
        for device in root.glob("class/thermal/cooling_device*")
        if any(word in read_text(device / "type") for word in ("cpufreq", "devfreq", "balanced"))
    ]
    past: Counter[str] = Counter()
    for path in root.glob("class/hwmon/*/oc*_event_cnt"):
        kind = readings.UNDER_VOLTAGE if path.name.startswith("oc1") else readings.POWER_LIMIT
        past[kind] += number(path) or 0
    flags: tuple[str, ...] | None = None
    if cooling_states:
        flags = (readings.THROTTLED,) if any(cooling_states) else ()
    return replace(reading, flags=flags, past=dict(past) or None)


@contextmanager
def monitoring() -> Iterator[list[Reading]]:
    """Read the sensors before, during and after a block, into the list that is yielded."""
    machine = describe_machine()
    # A workstation's first thermal zone is seldom its CPU, and an emulator's is its host's.
    is_board = machine.machine.startswith(("aarch64", "arm")) and not machine.emulated
    taken: list[Reading] = []
    stop = threading.Event()
    with _board_tool() as read:

        def take() -> None:
            taken.append(with_linux_sensors(read()) if is_board else read())

        def keep_taking() -> None:
            # Ever less often, so that a run of hours stays small.
            while not stop.wait(_INTERVAL_SECONDS * (1 + len(taken) / _SLOWDOWN_READINGS) ** 2):
                take()

        take()
        thread = threading.Thread(target=keep_taking, daemon=True)
        thread.start()
        try:
            yield taken
        finally:
            stop.set()
            thread.join()
            take()


@contextmanager
def _board_tool() -> Iterator[Callable[[], Reading]]:
    """Yield a function that reads the sensors with vcgencmd or tegrastats, if either is here."""
    if shutil.which("vcgencmd"):
        yield read_pi
        return
    if not shutil.which("tegrastats"):
        yield lambda: Reading(time.time())
        return
    latest = ("", 0.0)  # a line, and when it came
    has_output = threading.Event()
    command = ["tegrastats", "--interval", str(round(1000 * _INTERVAL_SECONDS))]
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )

    def listen() -> None:
        nonlocal latest
        assert process.stdout
        with process.stdout:
            for line in process.stdout:
                latest = (line.decode(errors="replace"), time.time())
                has_output.set()
        has_output.set()

    def read_jetson() -> Reading:
        line, received = latest
        return readings.tegra_reading(line, received or time.time())

    threading.Thread(target=listen, daemon=True).start()
    try:
        has_output.wait(2)
        yield read_jetson
    finally:
        process.kill()
        process.wait()
