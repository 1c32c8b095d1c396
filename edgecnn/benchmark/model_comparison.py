"""Two models on the same photos: the record, and the table that the terminal and the page show."""

from dataclasses import dataclass

from edgecnn.benchmark.results import Result
from edgecnn.runtime.machine import Machine
from edgecnn.tasks.assessment import Assessment
from edgecnn.tasks.compare import Change
from edgecnn.tasks.named_metrics import metrics_of
from edgecnn.text import file_size, milliseconds, percent, points, times


@dataclass(frozen=True)
class NewlyWrong:
    path: str
    label: str
    answer: str | None  # None: an object that is no longer found

    @property
    def outcome(self) -> str:
        return "missed" if self.answer is None else f"called {self.answer}"


@dataclass(frozen=True)
class ModelComparison:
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


def change_table(versus: ModelComparison) -> list[list[str]]:
    lines = [
        [
            versus.classes[0].measure.replace("recall", ""),
            "Photos",
            "Old",
            "New",
            "Change",
            "90% interval",
            "",
        ]
    ]
    for row in (versus.overall, *sorted(versus.classes, key=lambda row: row.change)):
        figures = percent(row.old), percent(row.new), points(row.change)
        interval = " to ".join(map(points, row.interval))
        name = "Overall" if row.label is None else row.label
        lines.append([name, f"{row.images:,}", *figures, interval, "worse" * row.regressed])
    lines += [[name, "", "", percent(r), "", "", "new"] for name, r in versus.added_classes.items()]
    return lines


def cost_table(versus: ModelComparison) -> list[list[str]]:
    old, new = versus.old, versus.new
    lines = [
        ["", "Old", "New", "New over old"],
        ["File size", file_size(old.bytes), file_size(new.bytes), times(new.bytes / old.bytes)],
    ]
    for metric in metrics_of(new).secondary:
        lines.append([metric.name, percent(metric.of(old)), percent(metric.of(new)), ""])
    for name in ("p50", "p95"):
        before, after = getattr(old.latency_ms, name), getattr(new.latency_ms, name)
        title = f"Latency {name}, ms"
        lines.append([title, milliseconds(before), milliseconds(after), times(after / before)])
    return lines
