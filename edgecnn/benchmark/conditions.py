"""From a board's sensor readings to the conditions that a measurement was taken in."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from pydantic import TypeAdapter

from edgecnn.runs.records import Conditions, SustainedPeriod
from edgecnn.runtime.agent.readings import Reading

Window = Sequence[float]  # its start and its end, by the device's clock


def parse_readings(reply: Mapping[str, Any]) -> list[Reading]:
    return TypeAdapter(list[Reading]).validate_python(reply["readings"])


def summarise_conditions(
    readings: Sequence[Reading], timed: Sequence[Window], mean_ms: float
) -> Conditions:
    """Flags count from any moment. The clock and the power count only while the model ran."""
    flags = {flag for reading in readings for flag in reading.flags or ()}
    histories = [reading.past for reading in readings if reading.past]
    if histories:
        # A dip between two samples still leaves its mark. One from before the run does not count.
        flags |= {
            name for name, count in histories[-1].items() if count > histories[0].get(name, 0)
        }
    busy = _within(readings, timed)
    watts = _known(reading.watts for reading in busy)
    return Conditions(
        throttled=bool(flags) if flags or any(r.flags is not None for r in readings) else None,
        flags=tuple(sorted(flags)),
        celsius=max(_known(reading.celsius for reading in readings), default=None),
        megahertz=min(_known(reading.megahertz for reading in busy), default=None),
        watts=fmean(watts) if watts else None,
        energy_mj=fmean(watts) * mean_ms if watts else None,
        rails=next((reading.rails for reading in busy if reading.rails), None),
    )


def sustained_periods(reply: Mapping[str, Any]) -> tuple[SustainedPeriod, ...]:
    readings, start, found = parse_readings(reply), reply["stretches"][0]["timed"][0], []
    for stretch in reply["stretches"]:
        end = stretch["timed"][1]
        nearest = min(readings, key=lambda reading: abs(reading.time - end))
        own = summarise_conditions(
            _within(readings, [stretch["timed"]]) or [nearest], [(0, end)], 0
        )
        figures = own.celsius, own.megahertz, own.throttled
        found.append(SustainedPeriod(end - start, stretch["p50"], stretch["p95"], *figures))
    return tuple(found)


def _within(readings: Sequence[Reading], windows: Sequence[Window]) -> list[Reading]:
    return [r for r in readings if any(start <= r.time <= end for start, end in windows)]


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]
