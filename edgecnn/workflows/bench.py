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
from edgecnn.bench.held_out import held_out_photos
from edgecnn.bench.labels import card_for_scoring, read_labels_file
from edgecnn.bench.measuring import Exam, Measurer
from edgecnn.bench.subjects import Subject, find_subjects
from edgecnn.data.cache import PixelCache
from edgecnn.data.photos import Dataset
from edgecnn.data.samples import Samples, keep_readable
from edgecnn.progress import working
from edgecnn.report.page import write_report
from edgecnn.runs.folder import FLOAT_FILE, Run
from edgecnn.runs.records import Benchmark
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.errors import InputError, MachineError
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


def bench(
    targets: Sequence[Path] = (),
    *,
    device: str = LOCAL,
    data: str | Path | None = None,
    threads: int = 1,
    limit: int | None = None,
    labels: Path | None = None,
    pixel_range: tuple[float, float] | None = None,
) -> BenchResult:
    """Measure runs or .tflite files on a device. All are scored on the same photos."""
    where = find_device(device)
    subjects = find_subjects(targets)
    exams = _exams(subjects, data, limit, labels, pixel_range)
    with connect(where) as connection:
        connection.software()
        measurer = Measurer(connection, threads)
        measured = [measurer.measure(*pair) for pair in zip(subjects, exams, strict=True)]

    baselines: dict[Run, Scores] = {}
    benchmarks: list[tuple[Run, Benchmark]] = []
    for subject, exam, (measurement, samples_ms) in zip(subjects, exams, measured, strict=True):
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
                measurement=replace(measurement, file=subject.path.name),
                samples_ms=tuple(round(sample, 4) for sample in samples_ms),
            )
            benchmarks.append((run, benchmark))

    baseline = HostBaseline()
    for run, scores in list(baselines.items())[:1]:
        trained = run.baseline()
        baseline = HostBaseline(
            scores.accuracy, scores.accuracy_interval, trained.latency_ms, trained.hardware
        )
    return BenchResult(
        device=BenchedDevice(**asdict(connection.machine), name=where.name),
        baseline=baseline,
        results=tuple(compare([measurement for measurement, _ in measured], baseline.accuracy)),
        reports=_keep(benchmarks),
    )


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
    caches = {card.preprocessing: PixelCache(card.preprocessing) for card in cards if card}
    for cache in caches.values():
        dataset = _first_readable(dataset, cache, limit)
    return [
        Exam(card, Samples(dataset.photos, card.labels, caches[card.preprocessing]))
        if card
        else None
        for card in cards
    ]


def _first_readable(dataset: Dataset, cache: PixelCache, limit: int | None) -> Dataset:
    """Photos are in hash order, so the first ones are a fair sample."""
    waiting, kept = dataset.photos, dataset.photos[:0]
    while waiting and (wanted := (limit or len(dataset.photos)) - len(kept)):
        kept += keep_readable(replace(dataset, photos=waiting[:wanted]), cache).photos
        waiting = waiting[wanted:]
    if not kept:
        raise InputError(f"None of the test photos in {dataset.root} can be read.")
    return replace(dataset, photos=kept)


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
