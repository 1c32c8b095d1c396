"""A stored benchmark: one model file's latency and accuracy on one device."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from edgecnn.runtime.machine import Machine
from edgecnn.runtime.timing import Latency
from edgecnn.tasks.scores import Scores


@dataclass(frozen=True)
class Conditions:
    """What the device's sensors read during a benchmark. None means unknown, not fine."""

    throttled: bool | None = None  # or under-powered
    flags: tuple[str, ...] = ()
    celsius: float | None = None  # the highest
    megahertz: float | None = None  # the lowest
    watts: float | None = None
    energy_mj: float | None = None  # for one inference
    rails: str | None = None  # what the power covers


@dataclass(frozen=True)
class SustainedPeriod:
    """Latency and temperature over one period of a sustained run."""

    seconds: float  # from the start to its end
    p50_ms: float
    p95_ms: float
    celsius: float | None
    megahertz: float | None
    throttled: bool | None


@dataclass(frozen=True)
class OpTime:
    """The time that one kind of op takes in an inference."""

    kind: str
    ms: float


@dataclass(frozen=True)
class Measurement:
    """The results of one file on one device, with one thread count."""

    file: str
    sha256: str
    precision: str
    bytes: int
    threads: int
    runtime: str
    delegate: str
    load_ms: float | None
    latency_ms: Latency
    peak_rss_bytes: int | None
    scores: Scores | None
    processor: str = "CPU"
    process_medians_ms: tuple[float, ...] = ()
    frame_ms: Latency | None = None  # from a 640×480 frame to its answer
    conditions: Conditions = Conditions()
    sustained: tuple[SustainedPeriod, ...] = ()
    ops: tuple[OpTime, ...] = ()


@dataclass(frozen=True)
class Benchmark:
    """The contents of benchmarks/FILE_HASH/*.json: a measurement and its circumstances."""

    created: datetime
    device: str
    machine: Machine
    photos: str | None  # a digest of the photos that were scored
    whole_test_split: bool  # those were the run's own test photos, all of them
    baseline: Scores | None  # on the same photos
    measurement: Measurement
    samples_ms: tuple[float, ...]

    def unscored(self) -> Self:
        """Return a copy with only the timings."""
        timings = replace(self.measurement, scores=None)
        return replace(
            self, photos=None, whole_test_split=False, baseline=None, measurement=timings
        )
