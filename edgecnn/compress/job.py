"""What an export works from, and how each of its files is judged."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from edgecnn.data.samples import Samples
from edgecnn.runtime.decoding import is_blank
from edgecnn.settings import ExportSettings
from edgecnn.tasks import Answer, Outputs, Task
from edgecnn.tasks.gate import Verdict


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
    def shows_blanks(self) -> bool:
        """A class may be meant for black frames, and must then be allowed to claim them."""
        batches = (batch for side in (self.train, self.val) for batch in side.batches())
        return any(is_blank(pixels) for batch in batches for pixels in batch)


@dataclass(frozen=True)
class Gate:
    """Every verdict is against the original float model, whatever was done to it since."""

    job: Job
    # On the validation photos: as it was trained, and after pruning, sparsity and clustering.
    original: list[Outputs]
    reduced: list[Outputs]

    def verdict(self, outputs: list[Outputs]) -> Verdict:
        return self._against(self.original, outputs)

    def judge(self, outputs: list[Outputs]) -> tuple[Verdict, bool]:
        """Also says whether the search for a better file can end."""
        # Answers that pruning changed are no sign that quantization needs repair.
        found, rounding = self.verdict(outputs), self._against(self.reduced, outputs)
        return found, found.passed and found.within_limit and not rounding.probably_past_limit

    def _against(self, reference: list[Outputs], outputs: list[Outputs]) -> Verdict:
        return self.job.task.judge(reference, outputs, self.job.val, self.job.settings.max_drop)
