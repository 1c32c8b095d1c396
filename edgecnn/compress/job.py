"""What an export works from, and how each of its files is judged."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from edgecnn.data.samples import Samples
from edgecnn.runtime.decoding import is_blank
from edgecnn.settings import ExportSettings
from edgecnn.tasks import Answer, Outputs, Task
from edgecnn.tasks.dead_classes import Tallies, training_evidence
from edgecnn.tasks.gate import Verdict
from edgecnn.tasks.regression import Answers


@dataclass(frozen=True)
class Job:
    task: Task
    train: Samples
    val: Samples
    settings: ExportSettings
    seed: int
    # These are only reported on.
    test: Samples
    unrelated: Samples | None
    test_answers: Mapping[str, Answer]  # the float model's, by hash

    @cached_property
    def calibration(self) -> Samples:
        return self.train.balanced_sample(self.settings.calibration_photos, self.seed)

    @cached_property
    def gate_photos(self) -> Samples:
        """The validation photos, followed by training photos of the classes with few of those."""
        extra = training_evidence(self.val.classes, self.val.photos, self.train.photos)
        return replace(self.val, photos=[*self.val.photos, *extra])

    def on_val(self, outputs: list[Outputs]) -> list[Outputs]:
        """Keep the validation photos' part of a model's outputs on `gate_photos`."""
        return outputs[: len(self.val)]

    @cached_property
    def shows_blanks(self) -> bool:
        """A class may be meant for black frames, and must then be allowed to claim them."""
        batches = (batch for side in (self.train, self.val) for batch in side.batches())
        return any(is_blank(pixels) for batch in batches for pixels in batch)


@dataclass(frozen=True)
class Gate:
    """Every verdict is against the original float model, whatever was done to it since."""

    job: Job
    # On the job's `gate_photos`: as it was trained, and after pruning, sparsity and clustering.
    original: list[Outputs]
    reduced: list[Outputs]

    def verdict(self, outputs: list[Outputs]) -> Verdict:
        return self._against(self.original, outputs, self._on_training_photos(outputs))

    def judge(self, outputs: list[Outputs]) -> tuple[Verdict, bool]:
        """Also says whether the search for a better file can end."""
        # Answers that pruning changed are no sign that quantization needs repair.
        rounding = self._against(self.reduced, outputs, {})
        verdict = self.verdict(outputs)
        return verdict, verdict.passed and verdict.within_limit and not rounding.probably_past_limit

    def _against(
        self, reference: list[Outputs], outputs: list[Outputs], training: Tallies
    ) -> Verdict:
        job = self.job
        return job.task.judge(
            job.on_val(reference), job.on_val(outputs), job.val, job.settings.max_drop, training
        )

    def _on_training_photos(self, outputs: list[Outputs]) -> Tallies:
        task = self.job.task
        start = len(self.job.val)
        samples = replace(self.job.train, photos=self.job.gate_photos.photos[start:])
        if not samples:
            return {}
        before, after = (
            Answers(samples.classes, samples, list(map(task.decode_condensed, model[start:])))
            for model in (self.original, outputs)
        )
        return task.tally(before, after)
