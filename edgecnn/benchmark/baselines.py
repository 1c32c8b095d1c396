"""Score a run's full-precision model on a benchmark's photos, and record the benchmark with it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from edgecnn.benchmark.measure import MeasuredFile
from edgecnn.benchmark.results import HostBaseline
from edgecnn.data.samples import Samples
from edgecnn.progress import working
from edgecnn.runs.benchmarks import Benchmark
from edgecnn.runs.folder import FLOAT_FILE, Run
from edgecnn.runs.rescoring import have_same_labels
from edgecnn.runtime.card import RAW_PIXELS
from edgecnn.runtime.interpreter import ImageModel, TfliteModel
from edgecnn.runtime.machine import Machine
from edgecnn.tasks import task_for
from edgecnn.tasks.scores import Scores


def host_baseline(scores_by_run: Mapping[Run, Scores]) -> HostBaseline:
    """Return the first run's scores, with the latency that was measured when it was trained."""
    if not scores_by_run:
        return HostBaseline()
    run, scores = next(iter(scores_by_run.items()))
    trained = run.baseline()
    return replace(
        HostBaseline.of(scores), latency_ms=trained.latency_ms, hardware=trained.hardware
    )


def benchmark_record(
    measured: MeasuredFile, run: Run, baseline: Scores, device: str, machine: Machine
) -> Benchmark:
    """Make the record of one measurement that the run stores."""
    assert measured.eval_set
    hashes = sorted(photo.sha256 for photo in measured.eval_set.samples.photos)
    return Benchmark(
        created=datetime.now(UTC),
        device=device,
        machine=machine,
        photos=hashlib.sha256("".join(hashes).encode()).hexdigest(),
        whole_test_split=is_whole_test_split(run, measured.eval_set.samples),
        baseline=baseline,
        measurement=replace(measured.measurement, file=Path(measured.measurement.file).name),
        samples_ms=tuple(round(sample, 4) for sample in measured.samples_ms),
    )


def is_whole_test_split(run: Run, samples: Samples) -> bool:
    """Tell whether these are exactly the run's test photos, with the same labels."""
    hashes = sorted(photo.sha256 for photo in samples.photos)
    if hashes != sorted(entry.sha256 for entry in run.manifest().in_split("test")):
        return False
    return have_same_labels(baseline_scores(run, samples), run.baseline().scores)


def baseline_scores(run: Run, samples: Samples, offsets: Sequence[float] = ()) -> Scores:
    """Score the run's full-precision model on `samples`, with any `offsets` on its logits.

    Training stored its answers for the test photos. For others, the float file runs on this host.
    """
    record = run.record()
    task = task_for(record.card)
    answers = {} if offsets else dict(run.baseline().answers)
    unanswered = replace(samples, photos=[p for p in samples.photos if p.sha256 not in answers])
    if unanswered:
        path = run.path / FLOAT_FILE
        loaded = TfliteModel(path)
        if offsets or (loaded.card and loaded.card.logit_offsets):
            from edgecnn.tflite.flatbuffer import with_offsets  # a 32-bit Pi has no LiteRT

            content = with_offsets(path.read_bytes(), offsets or [0] * len(record.classes))
            loaded = TfliteModel(path, content=content)
        model = ImageModel(loaded, RAW_PIXELS)
        with working("Scoring the baseline", len(unanswered)) as advance:
            for index, photo in enumerate(unanswered.photos):
                [pixels] = unanswered.pixels([index])
                answers[photo.sha256] = task.decode(model.run(pixels), record.card)
                advance(1)
    return task.score([answers[photo.sha256] for photo in samples.photos], samples)
