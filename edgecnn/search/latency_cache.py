"""Time many .tflite files on a device quickly, and cache the results.

Each is timed in turns with one reference file, and only the ratio is kept. A ratio stays true when
the board is hotter, busier or at another clock, so only the reference is ever timed again.
"""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from edgecnn.benchmark.conditions import parse_readings, summarise_conditions
from edgecnn.data.database import CacheTable
from edgecnn.devices.connection import Connection, connect
from edgecnn.devices.saved import Device
from edgecnn.runtime.timing import summarise_latency

logger = logging.getLogger(__name__)

_REFERENCE_FILE = "reference.tflite"
_CANDIDATE_FILE = "candidate.tflite"
_SECONDS_PER_CANDIDATE = 0.15
_REFERENCE_ROUNDS = 8


@dataclass(frozen=True)
class _ReferenceTiming:
    setup: str  # all that a ratio depends on: the board, the runtime and the threads
    p95_ms: float


class LatencyCache:
    """Estimates the latency of .tflite files on one device, with one number of threads."""

    def __init__(self, device: Device, threads: int, reference: bytes) -> None:
        self._device = device
        self._threads = threads
        self._reference = reference
        self._ratios = CacheTable("timings-1", ["ratio"])
        self._connection: Connection | None = None
        self._reference_timing: _ReferenceTiming | None = None

    @contextmanager
    def connected(self) -> Iterator[Connection]:
        """Keep one connection open for many timings.

        Outside this block each timing connects anew, since minutes of training may lie between.
        """
        if self._connection:
            yield self._connection
            return
        with connect(self._device) as self._connection:
            try:
                self._connection.put_bytes(_REFERENCE_FILE, self._reference)
                yield self._connection
            finally:
                self._connection = None

    def p95_ms(self, content: bytes) -> float:
        """Estimate a file's p95 latency, as the reference's p95 times the ratio of the two."""
        with self.connected() as connection:
            if self._reference_timing is None:
                self._reference_timing = self._time_reference(connection)
            setup = self._reference_timing.setup
            key = hashlib.sha256(setup.encode() + self._reference + content).hexdigest()
            [row] = self._ratios.get([key], "ratio")
            if row is None:
                ratio = self._time_ratio(connection, content)
                self._ratios.put([(key, ratio)])
            else:
                [ratio] = row
        return float(ratio * self._reference_timing.p95_ms)

    def _time_ratio(self, connection: Connection, content: bytes) -> float:
        connection.put_bytes(_CANDIDATE_FILE, content)
        reference_time, candidate_time = connection.run(
            "time_interleaved",
            models=[_REFERENCE_FILE, _CANDIDATE_FILE],
            threads=self._threads,
            seconds=_SECONDS_PER_CANDIDATE,
        )
        return float(candidate_time / reference_time)

    def _time_reference(self, connection: Connection) -> _ReferenceTiming:
        job = {"model": _REFERENCE_FILE, "threads": self._threads, "scoring": None, "frames": None}
        replies = [
            connection.run("measure", None, monitor=True, share=1 / 4, **job)
            for _ in range(_REFERENCE_ROUNDS)
        ]
        readings = [reading for reply in replies for reading in parse_readings(reply)]
        if summarise_conditions(readings, [], 0).throttled:
            logger.warning(
                f"{connection.device.name} is throttled, so the search will choose a smaller model "
                "than it could run. `edgecnn device check` gives the fix."
            )
        machine = connection.machine
        board = (machine.model, machine.machine, machine.bits, machine.cores, machine.emulated)
        setup = (board, replies[0]["runtime"], replies[0]["delegate"], self._threads)
        # The quietest round counts: a passing disturbance must not shrink the model for good.
        p95_ms = min(summarise_latency(reply["samples_ms"]).p95 for reply in replies)
        return _ReferenceTiming(repr(setup), p95_ms)
