"""Calibrate a judged classifier's scores, give it its threshold, and see how that works out."""

from dataclasses import dataclass, replace

from edgecnn.exporters.artifact import Artifact
from edgecnn.exporters.job import ExportJob, Gate
from edgecnn.runs.exports import AbstentionRecord, Export
from edgecnn.runtime.card import AbstainRule
from edgecnn.tasks import Outputs, stack_probabilities
from edgecnn.tasks.classification.confidence import (
    Abstention,
    Answered,
    apply_temperature,
    choose_threshold,
    fit_temperature,
    is_answered,
)
from edgecnn.tasks.classification.mistakes import Mistake, find_mistakes


@dataclass(frozen=True)
class ConfidenceCalibration:
    """It changes no answer, so the file's verdict stands."""

    temperature: float
    caution: AbstainRule
    confirmed: bool

    @classmethod
    def of(cls, on_val: list[Outputs], job: ExportJob) -> "ConfidenceCalibration":
        probabilities, targets = stack_probabilities(on_val), job.val.targets
        temperature = fit_temperature(probabilities, targets)
        threshold, confirmed = choose_threshold(
            apply_temperature(probabilities, temperature), targets, job.settings.target_precision
        )
        return cls(temperature, AbstainRule(threshold, blank=not job.shows_blanks), confirmed)


def calibrated(
    record: Export, judged: list[Artifact], on_val: list[list[Outputs]], gate: Gate
) -> tuple[Export, list[Artifact]]:
    spoiled = _spoiled_on_val(gate, on_val[-1])
    if not record.verdict.passed:
        return replace(record, spoiled=tuple(spoiled)), judged
    calibrations = [ConfidenceCalibration.of(outputs, gate.job) for outputs in on_val]
    files = [
        candidate.recalibrated(own.temperature, own.caution)
        for candidate, own in zip(judged, calibrations, strict=True)
    ]
    unsure = _unsure(files[-1], calibrations[-1], gate.job)
    return replace(record, unsure=unsure, spoiled=tuple(spoiled)), files


def with_answered(
    record: Export, on_test: list[Outputs], caution: AbstainRule, job: ExportJob
) -> Export:
    """Add how many test photos the file answers, and those that only float gets right."""
    assert record.unsure
    test = job.test
    probabilities = stack_probabilities(on_test)
    abstention = Abstention.of(probabilities, test, caution, record.unsure.target_precision)
    unsure = replace(
        record.unsure, test=abstention.test, unanswered_classes=abstention.unanswered_classes
    )
    spoiled = [
        mistake
        for mistake in find_mistakes(probabilities, test)
        if test.classes[job.test_answers[mistake.sha256][0]] == mistake.label
    ]
    return replace(record, unsure=unsure, spoiled=(*spoiled, *record.spoiled))


def _spoiled_on_val(gate: Gate, outputs: list[Outputs]) -> list[Mistake]:
    val = gate.job.val
    wrong_anyway = {
        mistake.sha256
        for mistake in find_mistakes(stack_probabilities(gate.job.on_val(gate.original)), val)
    }
    return [
        m for m in find_mistakes(stack_probabilities(outputs), val) if m.sha256 not in wrong_anyway
    ]


def _unsure(
    shipped: Artifact, calibration: ConfidenceCalibration, job: ExportJob
) -> AbstentionRecord:
    on_unrelated = None
    if others := job.unrelated:
        accepted = is_answered(
            stack_probabilities(shipped.run(others)), others, calibration.caution
        )
        on_unrelated = Answered(len(others), int(accepted.sum()), 0)
    return AbstentionRecord(
        target_precision=job.settings.target_precision,
        temperature=calibration.temperature,
        threshold=calibration.caution.threshold,
        confirmed=calibration.confirmed,
        test=None,
        unrelated=on_unrelated,
    )
