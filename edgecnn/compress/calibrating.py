"""Calibrate a judged classifier's scores, give it its threshold, and see how that works out."""

from dataclasses import dataclass, replace

from edgecnn.compress.candidates import Candidate
from edgecnn.compress.job import Gate, Job
from edgecnn.data.samples import Samples
from edgecnn.runs.records import Export, Unsure
from edgecnn.runtime.card import Caution
from edgecnn.runtime.decoding import is_unsure
from edgecnn.tasks import Outputs, stacked
from edgecnn.tasks.caution import (
    Answered,
    Probabilities,
    choose_threshold,
    fit_temperature,
    tempered,
)
from edgecnn.tasks.mistakes import Mistake, mistakes


@dataclass(frozen=True)
class Calibration:
    """It changes no answer, so the file's verdict stands."""

    temperature: float
    caution: Caution
    confirmed: bool

    @classmethod
    def of(cls, on_val: list[Outputs], job: Job) -> "Calibration":
        probabilities, targets = stacked(on_val), job.val.targets
        temperature = fit_temperature(probabilities, targets)
        threshold, confirmed = choose_threshold(
            tempered(probabilities, temperature), targets, job.settings.target_precision
        )
        return cls(temperature, Caution(threshold, blank=not job.shows_blanks), confirmed)


def calibrated(
    record: Export, judged: list[Candidate], on_val: list[list[Outputs]], gate: Gate
) -> tuple[Export, list[Candidate]]:
    spoiled = _spoiled_on_val(gate, on_val[-1])
    if not record.verdict.passed:
        return replace(record, spoiled=tuple(spoiled)), judged
    calibrations = [Calibration.of(outputs, gate.job) for outputs in on_val]
    files = [
        candidate.recalibrated(own.temperature, own.caution)
        for candidate, own in zip(judged, calibrations, strict=True)
    ]
    unsure, on_test = _try_out(files[-1], calibrations[-1], gate.job)
    return replace(record, unsure=unsure, spoiled=(*on_test, *spoiled)), files


def _spoiled_on_val(gate: Gate, outputs: list[Outputs]) -> list[Mistake]:
    val = gate.job.val
    wrong_anyway = {mistake.sha256 for mistake in mistakes(stacked(gate.original), val)}
    return [m for m in mistakes(stacked(outputs), val) if m.sha256 not in wrong_anyway]


def _try_out(
    shipped: Candidate, calibration: Calibration, job: Job
) -> tuple[Unsure, list[Mistake]]:
    """How often the finished file is unsure; and the test photos that only float gets right."""

    def answered(samples: Samples, probabilities: Probabilities) -> list[bool]:
        frames = (pixels for batch in samples.batches() for pixels in batch)
        return [
            not is_unsure(score, pixels, calibration.caution)
            for score, pixels in zip(probabilities.max(axis=1).tolist(), frames, strict=True)
        ]

    on_test, on_unrelated, spoiled = None, None, []
    if test := job.test:
        probabilities = stacked(shipped.run(test))
        sure, right = answered(test, probabilities), probabilities.argmax(axis=1) == test.targets
        on_test = Answered(len(test), sum(sure), int(right[sure].sum()))
        spoiled = [
            mistake
            for mistake in mistakes(probabilities, test)
            if test.classes[job.test_answers[mistake.sha256][0]] == mistake.label
        ]
    if others := job.unrelated:
        on_unrelated = Answered(len(others), sum(answered(others, stacked(shipped.run(others)))), 0)
    unsure = Unsure(
        target_precision=job.settings.target_precision,
        temperature=calibration.temperature,
        threshold=calibration.caution.threshold,
        confirmed=calibration.confirmed,
        test=on_test,
        unrelated=on_unrelated,
    )
    return unsure, spoiled
