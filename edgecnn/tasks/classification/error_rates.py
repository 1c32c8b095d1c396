"""A class's misses and false alarms, as a person who acts on that class would count them."""

from dataclasses import dataclass

from edgecnn.runtime.text import percent, span
from edgecnn.tasks.scores import Scores
from edgecnn.tasks.statistics import wilson_interval


@dataclass(frozen=True)
class Rate:
    """So many photos out of so many."""

    count: int
    total: int

    @property
    def share(self) -> float | None:
        return self.count / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return wilson_interval(self.count, self.total) if self.total else None

    def __str__(self) -> str:
        return f"{self.count:,} of {self.total:,} ({percent(self.share)}; {span(self.interval)})"


def misses_and_false_alarms(scores: Scores, label: str) -> tuple[Rate, Rate]:
    """Count the class's photos that got another answer, and the other photos that got this one."""
    index = [row.label for row in scores.classes].index(label)
    row = scores.classes[index]
    given = sum(count for _, answer, count in scores.confusion if answer == index)
    return Rate(row.images - row.right, row.images), Rate(
        given - row.right, scores.images - row.images
    )
