"""What each task's metrics are called, where results store them, and what counts as low."""

from dataclasses import dataclass

WEAK_RECALL = 0.7  # a classifier's class is weak under this


@dataclass(frozen=True)
class Terms:
    """The words that tables and sentences use for a task's main metric."""

    accuracy: str  # its name within a sentence
    heading: str  # its name at the top of a column
    class_figure: str  # the name of one class's part in it
    case: str  # what is right or wrong: a photo, or an object


@dataclass(frozen=True)
class Metric:
    """A metric that is reported beside the main one."""

    name: str
    field: str  # of `Scores`, and of the benchmark results that copy them

    def of(self, scored: object) -> float | None:
        """Read this metric from scores or a result."""
        value: float | None = getattr(scored, self.field)
        return value


@dataclass(frozen=True)
class TaskMetrics:
    """A task's metrics. Results store the main one in their `accuracy` field, whatever it is."""

    terms: Terms
    secondary: tuple[Metric, ...]
    # Thresholds on the main metric, for the model as a whole and for one class.
    poor_under: float
    doubtful_under: float
    weak_class_under: float
    # Whether guessing, or always answering the largest class, is a baseline to beat.
    has_chance_level: bool


CLASSIFICATION_METRICS = TaskMetrics(
    Terms("accuracy", "Accuracy", "recall", "photo"),
    secondary=(),
    poor_under=0.5,
    doubtful_under=0.8,
    weak_class_under=WEAK_RECALL,
    has_chance_level=True,
)
DETECTION_METRICS = TaskMetrics(
    Terms("mAP50", "mAP50", "AP50", "object"),
    secondary=(Metric("mAP50-95", "map50_95"),),
    poor_under=0.2,
    doubtful_under=0.5,
    weak_class_under=0.5,
    has_chance_level=False,
)


def metrics_of(scored: object) -> TaskMetrics:
    """Return the metrics of the task that these scores, or this result, belong to.

    Stored scores do not name their task, so it is the first whose secondary metrics they all hold.
    """
    return next(
        metrics
        for metrics in (DETECTION_METRICS, CLASSIFICATION_METRICS)
        if all(metric.of(scored) is not None for metric in metrics.secondary)
    )
