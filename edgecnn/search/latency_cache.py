"""Time many files on a device, quickly, and remember each for good.

Each is timed in turns with one reference file, and only the ratio is kept. A ratio stays true when
the board is hotter, busier or at another clock, so only the reference is ever timed again.
"""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from edgecnn.benchmark.conditions import parse_readings, summarise_conditions
from edgecnn.data.database import CacheTable
from edgecnn.devices.connection import Connection, connect
from edgecnn.devices.saved import Device
from edgecnn.runtime.timing import summarise_latency

logger = logging.getLogger(__name__)

_REFERENCE, _FILE = "reference.tflite", "candidate.tflite"
_SECONDS = 0.15
_ROUNDS = 8


class LatencyCache:
    def __init__(self, device: Device, threads: int, reference: bytes) -> None:
        self._device, self._threads, self._reference = device, threads, reference
        self._table = CacheTable("timings-1", ["ratio"])
        self._connection: Connection | None = None
        self._calibration: tuple[str, float] | None = None

    @contextmanager
    def connected(self) -> Iterator[Connection]:
        """Outside this, each timing connects anew: minutes of training may have lain between."""
        if self._connection:
            yield self._connection
            return
        with connect(self._device) as self._connection:
            try:
                self._connection.put_bytes(_REFERENCE, self._reference)
                yield self._connection
            finally:
                self._connection = None

    def p95_ms(self, content: bytes) -> float:
        with self.connected() as connection:
            setup, reference_ms = self._calibration = self._calibration or self._calibrate(
                connection
            )
            key = hashlib.sha256(setup.encode() + self._reference + content).hexdigest()
            [row] = self._table.get([key], "ratio")
            if row is None:
                connection.put_bytes(_FILE, content)
                base, own = connection.run(
                    "time_interleaved",
                    models=[_REFERENCE, _FILE],
                    threads=self._threads,
                    seconds=_SECONDS,
                )
                row = (own / base,)
                self._table.put([(key, *row)])
        return float(row[0] * reference_ms)

    def _calibrate(self, connection: Connection) -> tuple[str, float]:
        """All that a ratio depends on, and the reference's p95 now."""
        machine = connection.machine
        job = {"model": _REFERENCE, "threads": self._threads, "scoring": None, "frames": None}
        replies = [
            connection.run("measure", None, monitor=True, share=1 / 4, **job)
            for _ in range(_ROUNDS)
        ]
        if summarise_conditions(
            [r for reply in replies for r in parse_readings(reply)], [], 0
        ).throttled:
            logger.warning(
                f"{connection.device.name} is throttled, so the search will choose a smaller model "
                "than it could run. `edgecnn device check` gives the fix."
            )
        board = machine.model, machine.machine, machine.bits, machine.cores, machine.emulated
        setup = board, replies[0]["runtime"], replies[0]["delegate"], self._threads
        # The quietest round: a passing disturbance must not shrink the model for good.
        return repr(setup), min(summarise_latency(reply["samples_ms"]).p95 for reply in replies)
