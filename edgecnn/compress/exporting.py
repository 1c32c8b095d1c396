"""From a float graph to judged model files."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
from scipy.special import softmax

from edgecnn.compress.candidates import Candidate, Converter, median_latencies_ms
from edgecnn.compress.finishing import calibrated, shows_blanks, stacked, unsure_figures
from edgecnn.compress.ladder import Ladder
from edgecnn.compress.reducing import reduce
from edgecnn.compress.swapping import worst_swishes
from edgecnn.data.samples import Samples
from edgecnn.models.graph import Array, Graph
from edgecnn.runs.records import Export, Unsure
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.machine import describe_machine
from edgecnn.settings import ExportSettings
from edgecnn.tasks import Answer, Outputs, Task
from edgecnn.tasks.gate import Verdict
from edgecnn.tasks.mistakes import Mistake, mistakes
from edgecnn.training.distillation import Teacher
from edgecnn.training.hardware import make_repeatable
from edgecnn.training.inference import predict

# The float file is checked against Keras on this many photos, to this error in a probability.
_FLOAT_CHECK_PHOTOS = 16
_FLOAT_TOLERANCE = 0.01


@dataclass(frozen=True)
class Job:
    graph: Graph  # pixels to logits
    task: Task
    train: Samples
    val: Samples
    settings: ExportSettings
    seed: int
    # These two are only reported on.
    test: Samples
    unrelated: Samples | None
    test_answers: Mapping[str, Answer]  # the float model's, by hash


def export_files(job: Job, converter: Converter) -> tuple[Export, list[Candidate]]:
    """Every verdict is against the original float model, whatever was done to it since."""
    settings, val = job.settings, job.val
    if settings.method == "swap" and (
        settings.sparsity or settings.clusters or not worst_swishes(job.graph, {})
    ):
        raise InputError(
            "--method swap needs a model with SiLU or hard swish, and no --sparsity or "
            "--clusters. Choose another method."
        )
    make_repeatable(job.seed)
    with ThreadPoolExecutor(1) as pool:  # the converter is another process, with a core of its own
        converting = pool.submit(converter.convert, job.graph, "float32")
        original = job.graph.build()
        teacher = Teacher(original, job.train, val, predict(original, val), job.seed)
    reference, candidates = _as_outputs(teacher.val_logits), [converting.result()]
    _check_float_file(candidates[0], val, reference)

    def verdict_on(outputs: list[Outputs], against: list[Outputs] = reference) -> Verdict:
        return job.task.judge(against, outputs, val, settings.max_drop)

    graph, rules = reduce(job.graph, settings, teacher)
    reduced = reference if graph is job.graph else _as_outputs(predict(graph.build(), val))
    reduced_verdict = None if reduced is reference else verdict_on(reduced)
    if reduced_verdict and not reduced_verdict.passed and settings.method == "auto":
        # Repair mends rounding and not what was removed, so the slow rungs are not worth a try.
        settings = settings.model_copy(update={"method": "refine"})
    # The float file has just been shown to match Keras, so it runs only if it is the one to ship.
    on_val = [reference if settings.int8 or settings.float16 else candidates[0].run(val)]
    if settings.float16:
        candidates.append(converter.convert(graph, "float16"))
        on_val.append(candidates[-1].run(val))
    verdict = verdict_on(on_val[-1]) if settings.float16 or not settings.int8 else None

    def judge(outputs: list[Outputs]) -> tuple[Verdict, bool]:
        # Answers that pruning changed are no sign that quantization needs repair.
        found, rounding = verdict_on(outputs), verdict_on(outputs, against=reduced)
        return found, found.passed and found.within_limit and not rounding.probably_past_limit

    climb, calibration = None, job.train.balanced_sample(settings.calibration_photos, job.seed)
    if settings.int8 and (verdict is None or verdict.passed):
        climb = Ladder(converter, teacher, calibration, settings, rules).climb(graph, judge)
        candidates.append(climb.candidate)
        on_val.append(climb.outputs)
        verdict = climb.verdict
    assert verdict
    right = {
        p.sha256
        for p, (x,), t in zip(val.photos, reference, val.targets, strict=True)
        if x.argmax() == t
    }
    spoiled = [m for m in mistakes(stacked(on_val[-1]), val) if m.sha256 in right]
    unsure = None
    if verdict.passed:
        candidates, unsure, spoiled_on_test = _finish(job, converter, candidates, on_val)
        spoiled = spoiled_on_test + spoiled
    latencies = median_latencies_ms([c.load().model for c in candidates], seconds=1)
    record = Export(
        recipe=job.settings.recipe_name,
        created=datetime.now(UTC),
        settings=job.settings,
        files=tuple(
            replace(c.file, host_ms=ms) for c, ms in zip(candidates, latencies, strict=True)
        ),
        host=describe_machine().model,
        verdict=verdict,
        macs=graph.macs,
        original_macs=job.graph.macs,
        reduced=reduced_verdict,
        spoiled=tuple(spoiled),
        unsure=unsure,
    )
    if climb:
        record = replace(
            record,
            calibration_photos=len(calibration),
            method=climb.method,
            rungs=climb.rungs,
            layer_errors=climb.layer_errors,
            swapped=climb.swapped,
        )
    return record, candidates


def _finish(
    job: Job, converter: Converter, candidates: list[Candidate], on_val: list[list[Outputs]]
) -> tuple[list[Candidate], Unsure, list[Mistake]]:
    """The calibrated files; how the last one does; and the test photos that it spoils."""
    precision, blank = job.settings.target_precision, not shows_blanks(job.train, job.val)
    finished = [
        calibrated(converter, candidate, stacked(own), job.val, precision, blank_is_unsure=blank)
        for candidate, own in zip(candidates, on_val, strict=True)
    ]
    shipped, calibration = finished[-1]
    test, unrelated = (
        (photos, stacked(shipped.run(photos))) if photos else None
        for photos in (job.test, job.unrelated)
    )
    spoiled = [
        mistake
        for mistake in (mistakes(test[1], job.test) if test else ())
        if job.test.classes[job.test_answers[mistake.sha256][0]] == mistake.label
    ]
    figures = unsure_figures(calibration, precision, test, unrelated)
    return [candidate for candidate, _ in finished], figures, spoiled


def _as_outputs(logits: Array) -> list[Outputs]:
    return [[probabilities] for probabilities in softmax(logits, axis=1)]


def _check_float_file(candidate: Candidate, val: Samples, reference: list[Outputs]) -> None:
    some = replace(val, photos=val.photos[:_FLOAT_CHECK_PHOTOS])
    error = np.abs(np.array(candidate.run(some)) - np.array(reference[: len(some)])).max()
    if not error <= _FLOAT_TOLERANCE:
        raise MachineError(
            f"The float file differs from the Keras model by {error:.3f} in a probability. "
            "No model file was changed."
        )
