"""The limits that a user sets on a model's accuracy, latency and size, and those that it missed."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgecnn.runs.benchmarks import Measurement
from edgecnn.runtime.errors import GateError
from edgecnn.runtime.text import listed, milliseconds, percent
from edgecnn.tasks.dead_classes import CONCLUSIVE_CASES
from edgecnn.tasks.scores import Scores


@dataclass(frozen=True)
class Limits:
    """What a file must achieve on a device. Accuracy and recall are fractions."""

    min_accuracy: float | None = None
    min_recall: float | None = None  # of every class
    latency_ms: float | None = None  # p95
    max_bytes: int | None = None

    @property
    def need_scores(self) -> bool:
        return self.min_accuracy is not None or self.min_recall is not None

    def missed_by(self, measurement: Measurement, baseline: Scores | None = None) -> list[str]:
        """Return a clause for each limit that was missed, such as "its p95 is 12 ms, over...".

        `baseline` holds the float model's scores on the same photos.
        """
        reasons = self._missed_scores(measurement.scores, baseline) if measurement.scores else []
        p95 = measurement.latency_ms.p95
        if self.latency_ms is not None and p95 > self.latency_ms:
            reasons.append(f"its p95 is {milliseconds(p95)} ms, over --latency {self.latency_ms:g}")
        size = measurement.bytes
        if self.max_bytes is not None and size > self.max_bytes:
            reasons.append(f"it has {size:,} bytes, over --max-size {self.max_bytes:,}")
        return reasons

    def _missed_scores(self, scores: Scores, baseline: Scores | None) -> list[str]:
        reasons = []
        if self.min_accuracy is not None and scores.accuracy < self.min_accuracy:
            reasons.append(
                f"its {scores.terms.accuracy} is {scores.accuracy:.2%}, under --min-accuracy "
                f"{percent(self.min_accuracy)}"
            )
        if baseline and self.need_scores and (dead := _dead_classes(baseline, scores)):
            reasons.append(f"it never recognises {listed(dead)}, which the float model does")
        if self.min_recall is not None:
            reasons += _missed_recalls(scores, self.min_recall)
        return reasons


@dataclass(frozen=True)
class Miss:
    """One limit that one file missed on one device."""

    file: str
    device: str
    reason: str  # a clause from `Limits.missed_by`

    def __str__(self) -> str:
        return f"{self.file} on {self.device}: {self.reason}"


class LimitsMissedError(GateError):
    """A benchmark missed its limits. `result` holds its figures, and `misses` says which."""

    def __init__(self, misses: Sequence[Miss], result: object) -> None:
        super().__init__(f"{'. '.join(map(str, misses))}.", result)
        self.misses = tuple(misses)


def _missed_recalls(scores: Scores, min_recall: float) -> list[str]:
    reasons = []
    recalls = [(row.recall, row.label) for row in scores.classes if row.recall is not None]
    too_low = sorted((recall, label) for recall, label in recalls if recall < min_recall)
    if too_low:
        lowest_recall, worst_class = too_low[0]
        other_classes = [label for _, label in too_low[1:]]
        others = f", as is that of {listed(other_classes)}" if other_classes else ""
        reasons.append(
            f"the recall of {worst_class!r} is {percent(lowest_recall)}, under --min-recall "
            f"{percent(min_recall)}{others}"
        )
    if absent := [row.label for row in scores.classes if row.recall is None]:
        reasons.append(f"no photo shows {listed(absent)}, so --min-recall cannot be checked")
    return reasons


def _dead_classes(baseline: Scores, scores: Scores) -> list[str]:
    """A rare class can die on a device without moving the accuracy past its limit."""
    recognised = {row.label for row in baseline.classes if row.right >= CONCLUSIVE_CASES}
    return [row.label for row in scores.classes if row.label in recognised and not row.right]
