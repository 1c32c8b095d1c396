"""From a float graph to judged model files."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
from scipy.special import softmax

from edgecnn.compress.candidates import Candidate, Converter, median_latencies_ms
from edgecnn.compress.ladder import Ladder
from edgecnn.compress.reducing import reduce
from edgecnn.compress.swapping import worst_swishes
from edgecnn.data.samples import Samples
from edgecnn.models.graph import Array, Graph
from edgecnn.runs.records import Export
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.machine import describe_machine
from edgecnn.settings import ExportSettings
from edgecnn.tasks import Outputs, Task
from edgecnn.tasks.gate import Verdict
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
    original = job.graph.build()
    teacher = Teacher(original, job.train, val, predict(original, val), job.seed)
    reference = _as_outputs(teacher.val_logits)

    def verdict_on(outputs: list[Outputs], against: list[Outputs] = reference) -> Verdict:
        return job.task.judge(against, outputs, val, settings.max_drop)

    graph, rules = reduce(job.graph, settings, teacher)
    reduced = reference if graph is job.graph else _as_outputs(predict(graph.build(), val))
    reduced_verdict = None if reduced is reference else verdict_on(reduced)
    if reduced_verdict and not reduced_verdict.passed and settings.method == "auto":
        # Repair mends rounding and not what was removed, so the slow rungs are not worth a try.
        settings = settings.model_copy(update={"method": "refine"})
    candidates = [converter.convert(job.graph, "float32")]
    _check_float_file(candidates[0], val, reference)
    if settings.float16:
        candidates.append(converter.convert(graph, "float16"))
    verdict = verdict_on(candidates[-1].run(val)) if settings.float16 or not settings.int8 else None

    def judge(outputs: list[Outputs]) -> tuple[Verdict, bool]:
        # Answers that pruning changed are no sign that quantization needs repair.
        found, rounding = verdict_on(outputs), verdict_on(outputs, against=reduced)
        return found, found.passed and found.within_limit and not rounding.probably_past_limit

    climb, calibration = None, job.train.balanced_sample(settings.calibration_photos, job.seed)
    if settings.int8 and (verdict is None or verdict.passed):
        climb = Ladder(converter, teacher, calibration, settings, rules).climb(graph, judge)
        candidates.append(climb.candidate)
        verdict = climb.verdict
    assert verdict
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
