"""An export's inputs, which are its splits and settings, and the accuracy gate for its files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from edgecnn.data.samples import Samples
from edgecnn.leakage.seen_photos import SeenPhotos
from edgecnn.runtime.postprocessing import is_blank
from edgecnn.runtime.text import listed
from edgecnn.settings import ExportSettings
from edgecnn.tasks import Answer, Outputs, Task, stack_probabilities
from edgecnn.tasks.classification.compare import tally_sure_answers
from edgecnn.tasks.classification.confidence import (
    Probabilities,
    apply_temperature,
    choose_threshold,
    fit_temperature,
)
from edgecnn.tasks.compare import Answers
from edgecnn.tasks.dead_classes import Tallies, describe_unsure, training_evidence, unsure_classes
from edgecnn.tasks.gate import Verdict
from edgecnn.tasks.recall_targets import OperatingPoint


@dataclass(frozen=True)
class ExportJob:
    """The photos and settings of one export."""

    task: Task
    train: Samples
    val: Samples
    settings: ExportSettings
    seed: int
    # These are only reported on.
    test: Samples
    unrelated: Samples | None
    test_answers: Mapping[str, Answer]  # the float model's, by hash
    seen: SeenPhotos  # for each file's card
    group_of: Mapping[str, str] = field(default_factory=dict)  # by hash, of photos in a group

    @cached_property
    def calibration_photos(self) -> Samples:
        """The class-balanced sample of training photos from which int8 ranges are chosen."""
        return self.train.balanced_sample(self.settings.calibration_photos, self.seed)

    @cached_property
    def gate_photos(self) -> Samples:
        """The validation photos, followed by training photos of the classes with few of those."""
        extra = training_evidence(self.val.classes, self.val.photos, self.train.photos)
        return replace(self.val, photos=[*self.val.photos, *extra])

    @property
    def val_part(self) -> slice:
        return slice(len(self.val))

    @property
    def training_part(self) -> slice:
        return slice(len(self.val), None)

    def on_val(self, outputs: list[Outputs]) -> list[Outputs]:
        """Keep the validation photos' part of a model's outputs on `gate_photos`."""
        return outputs[self.val_part]

    def temperature_scaled(self, outputs: list[Outputs]) -> Probabilities:
        """Apply temperature scaling to outputs on `gate_photos`, as the finished file would."""
        probabilities = stack_probabilities(outputs)
        temperature = fit_temperature(probabilities[self.val_part], self.val.targets)
        return apply_temperature(probabilities, temperature)

    def operating_point(self, val_outputs: list[Outputs]) -> OperatingPoint | None:
        """Choose a file's operating point, if a recall was asked for."""
        if not self.settings.target_recall:
            return None
        recalls = self.settings.target_recall
        return self.task.operating_point(val_outputs, self.val, recalls, self.group_of)

    def shifted(self, outputs: list[Outputs], offsets: Sequence[float] | None) -> list[Outputs]:
        """Return the outputs as they are at an operating point, if there is one."""
        return self.task.shift(outputs, offsets) if offsets else outputs

    @cached_property
    def has_blank_photos(self) -> bool:
        """Whether a class is meant for blank frames, so that they must not count as "unsure"."""
        batches = (batch for split in (self.train, self.val) for batch in split.batches())
        return any(is_blank(pixels) for batch in batches for pixels in batch)


@dataclass(frozen=True)
class Gate:
    """The accuracy gate. It compares each file with the float model as that was trained."""

    job: ExportJob
    # On the job's `gate_photos`: as it was trained, and after pruning, sparsity and clustering.
    original: list[Outputs]
    reduced: list[Outputs]

    def verdict(self, outputs: list[Outputs]) -> Verdict:
        """Judge a file by its outputs on the job's `gate_photos`, at its operating point."""
        point = self.job.operating_point(self.job.on_val(outputs))
        verdict = self.verdict_at(point.offsets if point else None, outputs)
        if point and not point.offsets:
            labels = listed([target.label for target in point.targets])
            failure = f"no operating point reaches the target recall of {labels}"
            return replace(verdict, failures=(failure, *verdict.failures))
        return verdict

    def verdict_at(self, offsets: Sequence[float] | None, outputs: list[Outputs]) -> Verdict:
        """Judge a file with these offsets on its logits, and on the float model's too."""
        gate, outputs = self.shifted_by(offsets), self.job.shifted(outputs, offsets)
        verdict = gate._judge_against(gate.original, outputs, gate._tally_training_photos(outputs))
        if verdict.passed and self.job.task.can_abstain:
            return replace(verdict, failures=gate._describe_unsure_classes(outputs))
        return verdict

    def needs_no_repair(self, outputs: list[Outputs], verdict: Verdict) -> bool:
        """Say whether an int8 file with this verdict is good enough to end the repair ladder."""
        if not (verdict.passed and verdict.within_limit):
            return False
        point = self.job.operating_point(self.job.on_val(outputs))
        offsets = point.offsets if point else None
        # Answers that pruning changed are no sign that quantization needs repair.
        reference, outputs = (self.job.shifted(each, offsets) for each in (self.reduced, outputs))
        return not self._judge_against(reference, outputs, {}).probably_past_limit

    def shifted_by(self, offsets: Sequence[float] | None) -> "Gate":
        """Return the gate whose float model has these offsets on its logits."""
        original, reduced = (
            self.job.shifted(each, offsets) for each in (self.original, self.reduced)
        )
        return Gate(self.job, original, reduced)

    def _judge_against(
        self, reference: list[Outputs], outputs: list[Outputs], training: Tallies
    ) -> Verdict:
        job = self.job
        return job.task.judge(
            job.on_val(reference), job.on_val(outputs), job.val, job.settings.max_drop, training
        )

    def _tally_training_photos(self, outputs: list[Outputs]) -> Tallies:
        part = self.job.training_part
        if not outputs[part]:
            return {}
        return self.job.task.tally(self._answers(self.original, part), self._answers(outputs, part))

    def _describe_unsure_classes(self, outputs: list[Outputs]) -> tuple[str, ...]:
        """Describe the classes that the file, once calibrated, would always call "unsure"."""
        job = self.job
        before, after = (job.temperature_scaled(model) for model in (self.original, outputs))
        # Both get the file's threshold, because two thresholds from few photos differ by chance.
        threshold, _ = choose_threshold(
            after[job.val_part], job.val.targets, job.settings.precision_when_sure
        )
        held_out, training = (
            tally_sure_answers(
                self._answers(self.original, part),
                self._answers(outputs, part),
                before[part].max(axis=1) >= threshold,
                after[part].max(axis=1) >= threshold,
            )
            for part in (job.val_part, job.training_part)
        )
        unsure = unsure_classes(held_out, training, job.settings.max_drop)
        return tuple(describe_unsure(label, tally) for label, tally in unsure.items())

    def _answers(self, outputs: list[Outputs], part: slice) -> Answers:
        samples = replace(self.job.gate_photos, photos=self.job.gate_photos.photos[part])
        decoded = list(map(self.job.task.decode_condensed, outputs[part]))
        return Answers(samples.classes, samples, decoded, self.job.task.min_score)
