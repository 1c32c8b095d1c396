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
_MOST_READINGS = 4000


def tool_output(*command: str) -> str:
    """Empty if it is not there. A tool can be installed and still fail, so check what it says."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return (done.stdout + done.stderr).decode(errors="replace").strip()


def seconds_to_sense() -> float:
    """How long work must last for a reading of the power to fall within it."""
    return 2 * _INTERVAL_SECONDS if shutil.which("vcgencmd") or shutil.which("tegrastats") else 0


def read_pi() -> Reading:
    now = time.time()
    watts, rails = readings.pi_power(tool_output("vcgencmd", "pmic_read_adc"))
    flags, past = readings.pi_flags(tool_output("vcgencmd", "get_throttled"))
    celsius = readings.pi_celsius(tool_output("vcgencmd", "measure_temp"))
    megahertz = readings.pi_megahertz(tool_output("vcgencmd", "measure_clock", "arm"))
    return Reading(now, celsius, megahertz, watts, rails, flags, past)


def with_linux_sensors(reading: Reading, root: Path = Path("/sys")) -> Reading:
    """Fill in from the kernel what the board's own tool did not give."""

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
    brakes = [
        number(device / "cur_state")
        for device in root.glob("class/thermal/cooling_device*")
        if any(word in read_text(device / "type") for word in ("cpufreq", "devfreq", "balanced"))
    ]
    past: Counter[str] = Counter()
    for path in root.glob("class/hwmon/*/oc*_event_cnt"):
        kind = readings.UNDER_VOLTAGE if path.name.startswith("oc1") else readings.POWER_LIMIT
        past[kind] += number(path) or 0
    return replace(
        reading,
        flags=((readings.THROTTLED,) if any(brakes) else ()) if brakes else None,
        past=dict(past) or None,
    )


@contextmanager
def monitoring() -> Iterator[list[Reading]]:
    """The list grows while the block runs, from a reading before it to one after it."""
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
            while not stop.wait(_INTERVAL_SECONDS * (1 + 20 * len(taken) / _MOST_READINGS) ** 2):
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
    if shutil.which("vcgencmd"):
        yield read_pi
        return
    if not shutil.which("tegrastats"):
        yield lambda: Reading(time.time())
        return
    latest: list[tuple[str, float]] = [("", 0)]
    spoke = threading.Event()
    command = ["tegrastats", "--interval", str(round(1000 * _INTERVAL_SECONDS))]
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )

    def listen() -> None:
        assert process.stdout
        with process.stdout:
            for line in process.stdout:
                latest[0] = line.decode(errors="replace"), time.time()
                spoke.set()
        spoke.set()

    threading.Thread(target=listen, daemon=True).start()
    try:
        spoke.wait(2)
        yield lambda: readings.tegra_reading(latest[0][0], latest[0][1] or time.time())
    finally:
        process.kill()
        process.wait()
