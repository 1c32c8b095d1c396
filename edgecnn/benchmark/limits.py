"""What a user requires of a model on a device, and which of those it missed."""

from dataclasses import dataclass

from edgecnn.runs.records import Measurement
from edgecnn.tasks.dead_classes import CONCLUSIVE_CASES
from edgecnn.tasks.scores import Scores
from edgecnn.text import listed, milliseconds, percent


@dataclass(frozen=True)
class Limits:
    min_accuracy: float | None = None  # fractions
    min_recall: float | None = None  # of every class
    latency_ms: float | None = None  # p95
    max_bytes: int | None = None

    @property
    def need_scores(self) -> bool:
        return self.min_accuracy is not None or self.min_recall is not None

    def missed_by(self, measured: Measurement, baseline: Scores | None = None) -> list[str]:
        """`baseline` holds the float model's scores on the same photos."""
        misses, scores, p95 = [], measured.scores, measured.latency_ms.p95
        if scores and self.min_accuracy is not None and scores.accuracy < self.min_accuracy:
            misses.append(
                f"its {scores.terms.accuracy} is {scores.accuracy:.2%}, under --min-accuracy "
                f"{percent(self.min_accuracy)}"
            )
        if scores and baseline and self.need_scores and (dead := _dead_classes(baseline, scores)):
            misses.append(f"it never recognises {listed(dead)}, which the float model does")
        if scores and self.min_recall is not None:
            recalls = {row.label: row.recall for row in scores.classes if row.recall is not None}
            if weak := sorted((r, label) for label, r in recalls.items() if r < self.min_recall):
                others = f", as is that of {listed([c for _, c in weak[1:]])}" if weak[1:] else ""
                misses.append(
                    f"the recall of {weak[0][1]!r} is {percent(weak[0][0])}, under --min-recall "
                    f"{percent(self.min_recall)}{others}"
                )
            if unseen := [row.label for row in scores.classes if row.recall is None]:
                misses.append(f"no photo shows {listed(unseen)}, so --min-recall is not shown")
        if self.latency_ms is not None and p95 > self.latency_ms:
            misses.append(f"its p95 is {milliseconds(p95)} ms, over --latency {self.latency_ms:g}")
        if self.max_bytes is not None and measured.bytes > self.max_bytes:
            misses.append(f"it has {measured.bytes:,} bytes, over --max-size {self.max_bytes:,}")
        return misses


def _dead_classes(baseline: Scores, scores: Scores) -> list[str]:
    """A rare class can die on a device without moving the accuracy past its limit."""
    recognised = {row.label for row in baseline.classes if row.right >= CONCLUSIVE_CASES}
    return [row.label for row in scores.classes if row.label in recognised and not row.right]
