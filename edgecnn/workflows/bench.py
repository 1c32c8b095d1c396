"""edgecnn bench"""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from edgecnn.bench.comparison import Result, compare
from edgecnn.bench.connection import connect
from edgecnn.bench.devices import LOCAL, find_device
from edgecnn.bench.exams import Exam, set_exams
from edgecnn.bench.held_out import held_out_photos
from edgecnn.bench.labels import card_for_scoring, read_labels_file
from edgecnn.bench.limits import Limits
from edgecnn.bench.measuring import Measurer
from edgecnn.bench.subjects import Subject, find_subjects
from edgecnn.data.samples import Samples
from edgecnn.progress import working
from edgecnn.report.run import write_report
from edgecnn.runs.folder import FLOAT_FILE, Run
from edgecnn.runs.records import Benchmark
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.errors import GateError, InputError, MachineError
from edgecnn.runtime.interpreter import ImageModel, TfliteModel
from edgecnn.runtime.machine import Machine
from edgecnn.runtime.timing import Latency
from edgecnn.tasks import TASKS
from edgecnn.tasks.scores import Scores

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BenchedDevice(Machine):
    name: str


@dataclass(frozen=True)
class HostBaseline:
    """The first run's full-precision model on the same photos. Empty for files without a run."""

    accuracy: float | None = None
    accuracy_interval: tuple[float, float] | None = None
    latency_ms: Latency | None = None
    hardware: str | None = None


@dataclass(frozen=True)
class BenchResult:
    device: BenchedDevice
    baseline: HostBaseline
    results: tuple[Result, ...]
    reports: tuple[Path, ...]
    misses: tuple[str, ...]  # of the limits


def bench(
    targets: Sequence[Path] = (),
    *,
    device: str = LOCAL,
    data: str | Path | None = None,
    threads: int = 1,
    limit: int | None = None,
    labels: Path | None = None,
    pixel_range: tuple[float, float] | None = None,
    limits: Limits = Limits(),
) -> BenchResult:
    """Measure runs or .tflite files on a device. All are scored on the same photos.

    Raise `GateError` if a file that was named, or that a run ships, misses `limits`.
    """
    where = find_device(device)
    subjects = find_subjects(targets)
    exams = _exams(subjects, data, limit, labels, pixel_range)
    if limits.need_scores and not all(exams):
        raise InputError("--min-accuracy and --min-recall need photos to score on. Give --data.")
    with connect(where) as connection:
        connection.software()
        measured = Measurer(connection, threads).measure(subjects, exams)

    baselines: dict[Run, Scores] = {}
    benchmarks: list[tuple[Run, Benchmark]] = []
    for subject, exam, own in zip(subjects, exams, measured, strict=True):
        if subject.run and exam:
            run, hashes = subject.run, sorted(photo.sha256 for photo in exam.samples.photos)
            baselines[run] = baselines.get(run) or _baseline_scores(run, exam.samples)
            benchmark = Benchmark(
                created=datetime.now(UTC),
                device=where.name,
                machine=connection.machine,
                photos=hashlib.sha256("".join(hashes).encode()).hexdigest(),
                whole_test_split=hashes == sorted(e.sha256 for e in run.manifest().side("test")),
                baseline=baselines[run],
                measurement=replace(own.measurement, file=subject.path.name),
                samples_ms=tuple(round(sample, 4) for sample in own.samples_ms),
            )
            benchmarks.append((run, benchmark))

    baseline = HostBaseline()
    for run, scores in list(baselines.items())[:1]:
        trained = run.baseline()
        baseline = HostBaseline(
            scores.accuracy, scores.accuracy_interval, trained.latency_ms, trained.hardware
        )
    misses = [
        f"{subject.path}: {miss}"
        for subject, own in zip(subjects, measured, strict=True)
        for miss in limits.missed_by(own.measurement)
        if not subject.reference
    ]
    result = BenchResult(
        device=BenchedDevice(**asdict(connection.machine), name=where.name),
        baseline=baseline,
        results=tuple(compare([own.measurement for own in measured], baseline.accuracy)),
        reports=_keep(benchmarks),
        misses=tuple(misses),
    )
    if misses:
        raise GateError(f"{'. '.join(misses)}.", result)
    return result


def _keep(benchmarks: Sequence[tuple[Run, Benchmark]]) -> tuple[Path, ...]:
    """A run that cannot be written to must not cost the figures that were just measured."""
    try:
        for run, benchmark in benchmarks:
            run.save_benchmark(benchmark)
        return tuple(write_report(run) for run in dict(benchmarks))
    except MachineError as error:
        logger.warning(f"These figures are not saved in the run. {error}")
        return ()


def _exams(
    subjects: Sequence[Subject],
    data: str | Path | None,
    limit: int | None,
    labels_file: Path | None,
    pixel_range: tuple[float, float] | None,
) -> list[Exam | None]:
    """What each file is scored on, or None for one that is only timed."""
    labels = read_labels_file(labels_file) if labels_file else None
    if (labels or pixel_range) and all(subject.model.card for subject in subjects):
        logger.warning("Ignoring --labels and --pixel-range: these files describe themselves.")
    dataset = held_out_photos(subjects, TASKS[CLASSIFICATION], data)
    if dataset is None:
        return [None for _ in subjects]
    cards = [
        card_for_scoring(subject, dataset, labels, pixel_range)
        if data is not None or subject.model.card or pixel_range
        else None
        for subject in subjects
    ]
    return set_exams(cards, dataset, limit)


def _baseline_scores(run: Run, samples: Samples) -> Scores:
    """From the answers stored at training; for other photos, from the float file on this host."""
    task, answers = TASKS[run.record().task], dict(run.baseline().answers)
    new = replace(samples, photos=[p for p in samples.photos if p.sha256 not in answers])
    if new:
        model = ImageModel(TfliteModel(run.path / FLOAT_FILE), (0, 255))
        with working("Scoring the baseline", len(new)) as advance:
            for index, photo in enumerate(new.photos):
                answers[photo.sha256] = task.decode(model.run(new.pixels([index])[0]))
                advance(1)
    return task.score([answers[photo.sha256] for photo in samples.photos], samples)
