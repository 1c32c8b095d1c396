"""The stored form of a model's scores on labelled photos, which all tasks share."""

from dataclasses import dataclass

from edgecnn.tasks.named_metrics import DETECTION_METRICS, TaskMetrics, Terms, metrics_of


@dataclass(frozen=True)
class ClassScores:
    """A model's scores on one class."""

    label: str
    images: int
    precision: float | None  # None: the class was never predicted
    recall: float | None  # None: the class has no photo here
    # Only for a detector, whose precision and recall count boxes at its threshold and IoU 0.5.
    objects: int | None = None
    ap50: float | None = None
    ap50_95: float | None = None

    @property
    def figure(self) -> float | None:
        """The class's part in the main metric: its recall, or for a detector its AP50."""
        return self.recall if self.objects is None else self.ap50

    @property
    def cases(self) -> int:
        """The number of its photos, or for a detector of its objects."""
        return self.images if self.objects is None else self.objects

    @property
    def right(self) -> int:
        """The number of its cases that the model gets right."""
        return round((self.recall or 0) * self.cases)


@dataclass(frozen=True)
class Scores:
    """A model's scores on a set of photos. `metrics` says which of them its task reports."""

    images: int
    accuracy: float  # the main metric: top-1 accuracy, or a detector's mAP50
    accuracy_interval: tuple[float, float]  # 95%
    top5_accuracy: float | None
    balanced_accuracy: float  # the mean recall
    classes: tuple[ClassScores, ...]
    # The confusion matrix's cells that are not zero, as (true class, predicted class, photos).
    confusion: tuple[tuple[int, int, int], ...]
    map50_95: float | None = None

    @property
    def metrics(self) -> TaskMetrics:
        return metrics_of(self)

    @property
    def terms(self) -> Terms:
        return self.metrics.terms

    @property
    def map50(self) -> float | None:
        return self.accuracy if self.metrics is DETECTION_METRICS else None
