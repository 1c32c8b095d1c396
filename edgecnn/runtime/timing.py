"""Time a call, and summarise the samples."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

# With fewer samples than this, the 99th percentile is just the slowest one.
SAMPLES_FOR_P99 = 100


@dataclass(frozen=True)
class Latency:
    """Percentiles of a call's time, in milliseconds."""

    p50: float
    p95: float
    p99: float | None
    samples: int


def time_calls(
    call: Callable[[], object], clock: Callable[[], float] = time.perf_counter, share: float = 1
) -> list[float]:
    """Warm a call up, then time it for two seconds, or longer if it is slow. Return milliseconds.

    A measurement in several parts gives each its `share` of the time and of the samples.
    """
    _repeat(call, clock, fewest=math.ceil(2 * share), wanted=10, most=10, seconds=2 * share)
    fewest, wanted, most = (math.ceil(count * share) for count in (10, SAMPLES_FOR_P99, 5000))
    return _repeat(call, clock, fewest=fewest, wanted=wanted, most=most, seconds=20 * share)


def interleaved_medians_ms(calls: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """Return each call's median time. They take turns, so that a busy moment slows all alike."""
    samples: list[list[float]] = [[] for _ in calls]
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(samples[0]) < 6:
        for call, call_samples in zip(calls, samples):
            call()  # brings its weights back into the cache
            for _ in range(3):
                start = time.perf_counter()
                call()
                call_samples.append(1000 * (time.perf_counter() - start))
    return [float(np.median(call_samples)) for call_samples in samples]


def summarise_latency(samples_ms: Sequence[float]) -> Latency:
    """Return the p50 and the p95, and the p99 if there are enough samples for it."""
    p50, p95, p99 = (float(value) for value in np.percentile(samples_ms, (50, 95, 99)))
    return Latency(p50, p95, p99 if len(samples_ms) >= SAMPLES_FOR_P99 else None, len(samples_ms))


def _repeat(
    call: Callable[[], object],
    clock: Callable[[], float],
    *,
    fewest: int,
    wanted: int,
    most: int,
    seconds: float,
) -> list[float]:
    """Time from `fewest` to `most` calls.

    Stop when `seconds` have passed, or after a tenth of that time once there are `wanted` samples.
    """
    samples: list[float] = []
    begin = clock()
    while len(samples) < most:
        start = clock()
        call()
        end = clock()
        samples.append(1000 * (end - start))
        if len(samples) >= fewest and end - begin >= seconds:
            break
        if len(samples) >= wanted and end - begin >= seconds / 10:
            break
    return samples
