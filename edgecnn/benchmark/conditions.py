"""Summarise a board's sensor readings as the conditions that a measurement was taken in."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from pydantic import TypeAdapter

from edgecnn.runs.benchmarks import Conditions, SustainedPeriod
from edgecnn.runtime.agent.readings import Reading

Window = Sequence[float]  # its start and its end, by the device's clock


def parse_readings(reply: Mapping[str, Any]) -> list[Reading]:
    """Return the sensor readings in the reply of a job that ran with `monitor=True`."""
    return TypeAdapter(list[Reading]).validate_python(reply["readings"])


def summarise_conditions(
    readings: Sequence[Reading], timed: Sequence[Window], mean_ms: float
) -> Conditions:
    """Return the throttling, temperature, clock, power and energy of a measurement.

    Throttling and temperature count from any moment. The clock and the power count only within
    the `timed` windows, when the model ran. `mean_ms` is the mean time of one inference.
    """
    flags = {flag for reading in readings for flag in reading.flags or ()}
    counts_since_boot = [reading.past for reading in readings if reading.past]
    if counts_since_boot:
        # A dip between two samples still leaves its mark. One from before the run does not count.
        before = counts_since_boot[0]
        after = counts_since_boot[-1]
        flags |= {name for name, count in after.items() if count > before.get(name, 0)}
    can_sense_throttling = bool(flags) or any(reading.flags is not None for reading in readings)
    under_load = _within(readings, timed)
    watts = _known(reading.watts for reading in under_load)
    return Conditions(
        throttled=bool(flags) if can_sense_throttling else None,
        flags=tuple(sorted(flags)),
        celsius=max(_known(reading.celsius for reading in readings), default=None),
        megahertz=min(_known(reading.megahertz for reading in under_load), default=None),
        watts=fmean(watts) if watts else None,
        energy_mj=fmean(watts) * mean_ms if watts else None,
        rails=next((reading.rails for reading in under_load if reading.rails), None),
    )


def sustained_periods(reply: Mapping[str, Any]) -> tuple[SustainedPeriod, ...]:
    """Pair the latency in each period of a `sustain` job with the conditions at that time."""
    readings = parse_readings(reply)
    start, _ = reply["periods"][0]["timed"]
    periods = []
    for period in reply["periods"]:
        _, end = period["timed"]
        nearest = min(readings, key=lambda reading: abs(reading.time - end))
        during = _within(readings, [period["timed"]]) or [nearest]
        conditions = summarise_conditions(during, [(0, end)], mean_ms=0)
        periods.append(
            SustainedPeriod(
                end - start,
                period["p50"],
                period["p95"],
                conditions.celsius,
                conditions.megahertz,
                conditions.throttled,
            )
        )
    return tuple(periods)


def _within(readings: Sequence[Reading], windows: Sequence[Window]) -> list[Reading]:
    return [
        reading
        for reading in readings
        if any(start <= reading.time <= end for start, end in windows)
    ]


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]
