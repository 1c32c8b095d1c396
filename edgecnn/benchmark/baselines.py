"""A run's full-precision figures on a benchmark's photos, and the record that the run keeps."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from edgecnn.benchmark.measure import Measured
from edgecnn.benchmark.results import HostBaseline
from edgecnn.data.samples import Samples
from edgecnn.progress import working
from edgecnn.runs.folder import FLOAT_FILE, Run
from edgecnn.runs.records import Benchmark
from edgecnn.runs.rescoring import have_same_labels
from edgecnn.runtime.card import RAW_PIXELS
from edgecnn.runtime.interpreter import ImageModel, TfliteModel
from edgecnn.runtime.machine import Machine
from edgecnn.tasks import TASKS
from edgecnn.tasks.scores import Scores


def host_baseline(scores_by_run: Mapping[Run, Scores]) -> HostBaseline:
    for run, scores in scores_by_run.items():
        trained = run.baseline()
        return replace(
            HostBaseline.of(scores), latency_ms=trained.latency_ms, hardware=trained.hardware
        )
    return HostBaseline()


def benchmark_of(
    measured: Measured, run: Run, baseline: Scores, device: str, machine: Machine
) -> Benchmark:
    assert measured.exam
    hashes = sorted(photo.sha256 for photo in measured.exam.samples.photos)
    return Benchmark(
        created=datetime.now(UTC),
        device=device,
        machine=machine,
        photos=hashlib.sha256("".join(hashes).encode()).hexdigest(),
        whole_test_split=is_whole_test_split(run, measured.exam.samples),
        baseline=baseline,
        measurement=replace(measured.measurement, file=Path(measured.measurement.file).name),
        samples_ms=tuple(round(sample, 4) for sample in measured.samples_ms),
    )


def is_whole_test_split(run: Run, samples: Samples) -> bool:
    """Whether these are the photos, and the labels, that the run's own scores are on."""
    hashes = sorted(photo.sha256 for photo in samples.photos)
    if hashes != sorted(entry.sha256 for entry in run.manifest().in_split("test")):
        return False
    return have_same_labels(baseline_scores(run, samples), run.baseline().scores)


def baseline_scores(run: Run, samples: Samples) -> Scores:
    """From the answers stored at training; for other photos, from the float file on this host."""
    record = run.record()
    task, answers = TASKS[record.task], dict(run.baseline().answers)
    new = replace(samples, photos=[p for p in samples.photos if p.sha256 not in answers])
    if new:
        model = ImageModel(TfliteModel(run.path / FLOAT_FILE), RAW_PIXELS)
        with working("Scoring the baseline", len(new)) as advance:
            for index, photo in enumerate(new.photos):
                answers[photo.sha256] = task.decode(model.run(new.pixels([index])[0]), record.card)
                advance(1)
    return task.score([answers[photo.sha256] for photo in samples.photos], samples)
