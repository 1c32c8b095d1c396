"""The result of comparing two models on the same photos, and the tables that show it."""

from dataclasses import dataclass

from edgecnn.benchmark.results import Result
from edgecnn.runtime.machine import Machine
from edgecnn.runtime.text import file_size, milliseconds, percent, points, times
from edgecnn.tasks.assessment import Assessment
from edgecnn.tasks.compare import Change
from edgecnn.tasks.named_metrics import metrics_of


@dataclass(frozen=True)
class NewlyWrong:
    """A photo, or an object in one, that the old model got right and the new one gets wrong."""

    path: str
    label: str
    answer: str | None  # None: an object that is no longer found

    @property
    def outcome(self) -> str:
        return "missed" if self.answer is None else f"called {self.answer}"


@dataclass(frozen=True)
class ModelComparison:
    """How a new model differs from an old one, on photos that neither was trained on."""

    device: Machine
    old: Result
    new: Result
    overall: Change  # on the classes that the old model has
    classes: tuple[Change, ...]
    added_classes: dict[str, float]  # the new model's recall, or AP50, in each
    newly_wrong: tuple[NewlyWrong, ...]
    overlap_checked: bool  # false if either may have been trained on these photos
    regressions: tuple[str, ...]
    doubts: tuple[str, ...]  # why the lack of a regression may not be good news
    assessment: Assessment  # of the new model, on these photos

    @property
    def is_success(self) -> bool:
        return self.assessment.is_good and not (self.regressions or self.doubts)


def change_table(comparison: ModelComparison) -> list[list[str]]:
    """Lay out the change in accuracy: overall, and then for each class, the worst first."""
    measure = comparison.classes[0].measure
    rows = [
        [
            "" if measure == "recall" else measure,
            "Photos",
            "Old",
            "New",
            "Change",
            "90% interval",
            "",
        ]
    ]
    by_change = sorted(comparison.classes, key=lambda change: change.change)
    for change in (comparison.overall, *by_change):
        rows.append(
            [
                "Overall" if change.label is None else change.label,
                f"{change.images:,}",
                percent(change.old),
                percent(change.new),
                points(change.change),
                " to ".join(map(points, change.interval)),
                "worse" if change.regressed else "",
            ]
        )
    for label, score in comparison.added_classes.items():
        rows.append([label, "", "", percent(score), "", "", "new"])
    return rows


def cost_table(comparison: ModelComparison) -> list[list[str]]:
    """Lay out the size and the latency of the two files, and a detector's mAP50-95."""
    old = comparison.old
    new = comparison.new
    rows = [
        ["", "Old", "New", "New / old"],
        ["File size", file_size(old.bytes), file_size(new.bytes), times(new.bytes / old.bytes)],
    ]
    for metric in metrics_of(new).secondary:
        rows.append([metric.name, percent(metric.of(old)), percent(metric.of(new)), ""])
    for percentile in ("p50", "p95"):
        old_ms = getattr(old.latency_ms, percentile)
        new_ms = getattr(new.latency_ms, percentile)
        title = f"Latency {percentile}, ms"
        rows.append([title, milliseconds(old_ms), milliseconds(new_ms), times(new_ms / old_ms)])
    return rows
