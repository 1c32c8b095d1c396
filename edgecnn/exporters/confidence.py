"""Set a judged file's operating point and calibrate its confidence, and record what that does.

Temperature scaling (Guo et al., 2017) changes no answer, and the gate has judged the file at its
operating point, so its verdict stands. Int8 calibration is another matter, and is in
`edgecnn.compress.quantization.calibration`.
"""

from dataclasses import dataclass, replace
from typing import Self

from edgecnn.exporters.artifact import Artifact
from edgecnn.exporters.job import ExportJob, Gate
from edgecnn.exporters.unfamiliar import with_unfamiliar_check
from edgecnn.runs.exports import AbstentionRecord, Export, UnfamiliarCheck
from edgecnn.runtime.card import AbstainRule, ModelCard
from edgecnn.runtime.postprocessing import UNFAMILIAR
from edgecnn.tasks import Outputs, stack_probabilities
from edgecnn.tasks.classification.confidence import (
    Abstention,
    Answered,
    apply_temperature,
    choose_threshold,
    fit_temperature,
    is_answered,
    reasons_to_abstain,
)
from edgecnn.tasks.classification.mistakes import Mistake, find_mistakes
from edgecnn.tasks.recall_targets import OperatingPoint


@dataclass(frozen=True)
class ConfidenceCalibration:
    """One file's softmax temperature, its operating point, and when it answers "unsure"."""

    temperature: float
    abstain_rule: AbstainRule | None  # a detector keeps the threshold that it has
    confirmed: bool  # whether the validation photos show that it reaches the target precision
    point: OperatingPoint | None

    @classmethod
    def fit(cls, val_outputs: list[Outputs], job: ExportJob) -> Self:
        """Fit these to a file's outputs on the validation photos."""
        if not job.task.can_abstain:
            return cls(1, None, False, job.operating_point(val_outputs))
        probabilities = stack_probabilities(val_outputs)
        temperature = fit_temperature(probabilities, job.val.targets)
        calibrated = apply_temperature(probabilities, temperature)
        threshold, confirmed = choose_threshold(
            calibrated, job.val.targets, job.settings.precision_when_sure
        )
        abstain_rule = AbstainRule(threshold, blank=not job.has_blank_photos)
        return cls(temperature, abstain_rule, confirmed, job.operating_point(val_outputs))

    def added_to(self, card: ModelCard) -> ModelCard:
        card = replace(card, unsure=self.abstain_rule or card.unsure)
        if not (self.point and self.point.offsets):
            return card
        recalls = {target.label: target.recall for target in self.point.targets}
        return replace(card, target_recall=recalls, logit_offsets=self.point.offsets)


def calibrate_confidence(
    record: Export, files: list[Artifact], val_outputs: list[list[Outputs]], gate: Gate
) -> tuple[Export, list[Artifact]]:
    """Give each file its temperature and threshold, and record those of the last, which ships.

    A classifier's file also learns what is unfamiliar, and the record gets its new mistakes. If
    the gate failed, only the last is done.
    """
    point = gate.job.operating_point(val_outputs[-1])
    record = replace(record, operating_point=point)
    if gate.job.task.can_abstain:
        offsets = point.offsets if point else None
        shifted = gate.job.shifted(val_outputs[-1], offsets)
        record = replace(record, spoiled=_new_val_mistakes(shifted, gate.shifted_by(offsets)))
    if not record.verdict.passed:
        return record, files
    calibrations = [ConfidenceCalibration.fit(outputs, gate.job) for outputs in val_outputs]
    files = [
        artifact.with_confidence(calibration.temperature, calibration.added_to(artifact.card))
        for artifact, calibration in zip(files, calibrations, strict=True)
    ]
    if not gate.job.task.can_abstain:
        return record, files
    files[-1], check = with_unfamiliar_check(files[-1], gate.job)
    unsure = _abstention_record(files[-1], calibrations[-1], check, gate.job)
    return replace(record, unsure=unsure), files


def with_test_abstention(
    record: Export, test_outputs: list[Outputs], card: ModelCard, job: ExportJob
) -> Export:
    """Record how many test photos the file answers, and those that only float gets right."""
    assert record.unsure
    test = job.test
    probabilities = stack_probabilities(test_outputs)
    abstention = Abstention.of(test_outputs, test, card, record.unsure.target_precision)
    unsure = replace(
        record.unsure,
        test=abstention.test,
        unanswered_classes=abstention.unanswered_classes,
        unfamiliar_test_photos=reasons_to_abstain(test_outputs, test, card).count(UNFAMILIAR),
    )
    new_mistakes = [
        mistake
        for mistake in find_mistakes(probabilities, test)
        if test.classes[job.test_answers[mistake.sha256][0]] == mistake.label
    ]
    return replace(record, unsure=unsure, spoiled=(*new_mistakes, *record.spoiled))


def _new_val_mistakes(val_outputs: list[Outputs], gate: Gate) -> tuple[Mistake, ...]:
    """List the validation photos that the file gets wrong and the float model gets right."""
    val = gate.job.val
    float_mistakes = find_mistakes(stack_probabilities(gate.job.on_val(gate.original)), val)
    wrong_in_float = {mistake.sha256 for mistake in float_mistakes}
    mistakes = find_mistakes(stack_probabilities(val_outputs), val)
    return tuple(mistake for mistake in mistakes if mistake.sha256 not in wrong_in_float)


def _abstention_record(
    shipped: Artifact, calibration: ConfidenceCalibration, check: UnfamiliarCheck, job: ExportJob
) -> AbstentionRecord:
    on_unrelated = None
    if job.unrelated:
        answered = is_answered(shipped.run(job.unrelated), job.unrelated, shipped.card)
        on_unrelated = Answered(len(job.unrelated), int(answered.sum()), 0)
    return AbstentionRecord(
        target_precision=job.settings.precision_when_sure,
        temperature=calibration.temperature,
        threshold=shipped.card.unsure.threshold,
        confirmed=calibration.confirmed,
        test=None,
        unrelated=on_unrelated,
        unfamiliar_check=check,
    )
