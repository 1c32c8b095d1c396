"""Parse what the boards' tools print about temperature, clock, throttling and power."""

from __future__ import annotations

import re
from dataclasses import dataclass

UNDER_VOLTAGE = "under-voltage"
THROTTLED = "throttled"
POWER_LIMIT = "power limit"
# Bits 0 to 3 of `vcgencmd get_throttled`. Bits 16 to 19 say that each has happened since boot.
_PI_FLAGS = (UNDER_VOLTAGE, "frequency capped", THROTTLED, "soft temperature limit")
_MODULE = "the module's input, without the carrier board"
_TOTAL_RAILS = {"VDD_IN": _MODULE, "POM_5V_IN": _MODULE, "VIN": "the whole board's input"}
# The first is not connected, and the second is part of VIN_SYS_5V0.
_IGNORED_RAILS = ("NC", "VDDQ_VDD2_1V8AO")


@dataclass(frozen=True)
class Reading:
    """The sensors at one moment. None means that there is no sensor, never that all is well."""

    time: float  # seconds since the epoch
    celsius: float | None = None
    megahertz: float | None = None
    watts: float | None = None
    rails: str | None = None  # what `watts` covers
    flags: tuple[str, ...] | None = None  # that hold now
    past: dict[str, int] | None = None  # how often each has held since boot, or at least once


def pi_celsius(text: str) -> float | None:
    """Parse `vcgencmd measure_temp`."""
    match = re.search(r"temp=(-?[\d.]+)'C", text)
    return float(match[1]) if match else None


def pi_megahertz(text: str) -> float | None:
    """Parse `vcgencmd measure_clock arm`."""
    match = re.search(r"frequency\(\d+\)=(\d+)", text)
    return int(match[1]) / 1e6 if match and int(match[1]) else None


def pi_flags(text: str) -> tuple[tuple[str, ...] | None, dict[str, int] | None]:
    """Parse `vcgencmd get_throttled` into the flags that are set now, and those since boot."""
    match = re.search(r"throttled=(0x[0-9a-fA-F]+)", text)
    if not match:
        return None, None
    bits = int(match[1], 16)
    now = tuple(name for bit, name in enumerate(_PI_FLAGS) if bits >> bit & 1)
    return now, {name: bits >> (16 + bit) & 1 for bit, name in enumerate(_PI_FLAGS)}


def pi_power(text: str) -> tuple[float | None, str | None]:
    """Parse `vcgencmd pmic_read_adc` into watts, and a description of what they cover.

    Currents and voltages are paired by their rail's name, since the rails vary between boards.
    """
    amperes = dict(re.findall(r"(\S+)_A current\(\d+\)=([\d.]+)A", text))
    volts = dict(re.findall(r"(\S+)_V volt\(\d+\)=([\d.]+)V", text))
    rails = amperes.keys() & volts.keys()
    if not rails:
        return None, None
    covers = (
        f"the PMIC's {len(rails)} rails, which leave out the regulators' losses and all that runs "
        "from 5 V: USB, HATs, NVMe and the fan"
    )
    return sum(float(amperes[rail]) * float(volts[rail]) for rail in rails), covers


def tegra_reading(line: str, time: float) -> Reading:
    """Parse one line of `tegrastats`. Where it gives several values, the first is current."""
    sensors = re.findall(r"(\w+)@(-?[\d.]+)C", line)
    # An absent sensor reads -256, and the PMIC's is a constant.
    celsius = [float(x) for name, x in sensors if name.upper() != "PMIC" and float(x) > -100]
    cores = re.search(r"CPU \[(.*?)\]", line)
    clocks = [float(x) for x in re.findall(r"%@(\d+)", cores[1])] if cores else []
    milliwatts = re.findall(r"(\w+) (\d+)(?:mW|(?:mW)?(?:/\d+(?:mW)?){1,2})(?!\S)", line)
    rails = {name: int(x) / 1000 for name, x in milliwatts if name not in _IGNORED_RAILS}
    watts = None
    covers = None
    if total := next((name for name in _TOTAL_RAILS if name in rails), None):
        watts = rails[total]
        covers = f"{total}, {_TOTAL_RAILS[total]}"
    elif rails:
        watts = sum(rails.values())
        covers = f"the sum of {', '.join(rails)}, as this board reports no total"
    return Reading(time, max(celsius, default=None), max(clocks, default=None), watts, covers)


def jetson_power_mode(text: str) -> str | None:
    """Parse `nvpmodel -q`."""
    match = re.search(r"NV Power Mode: *(\S+)", text)
    return match[1] if match else None
