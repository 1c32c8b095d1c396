"""How well a model's answers match the labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from edgecnn.data.samples import Samples
from edgecnn.tasks.statistics import wilson_interval

WEAK_RECALL = 0.7  # a class under this is weak


@dataclass(frozen=True)
class ClassScores:
    label: str
    images: int
    precision: float | None  # None: the class was never predicted
    recall: float | None  # None: the class has no photo here
    # A detector's. Its precision and recall are of boxes at the default score and an IoU of 0.5.
    objects: int | None = None
    ap50: float | None = None
    ap50_95: float | None = None

    @property
    def figure(self) -> float | None:
        """Its part in the model's `accuracy`."""
        return self.recall if self.objects is None else self.ap50

    @property
    def cases(self) -> int:
        """The number of its photos, or for a detector of its objects."""
        return self.images if self.objects is None else self.objects

    @property
    def right(self) -> int:
        return round((self.recall or 0) * self.cases)


@dataclass(frozen=True)
class Scores:
    images: int
    accuracy: float  # top-1, or a detector's mAP50
    accuracy_interval: tuple[float, float]  # 95%
    top5_accuracy: float | None
    balanced_accuracy: float  # the mean recall
    classes: tuple[ClassScores, ...]
    # (true class, predicted class, photos) for the cells that are not zero.
    confusion: tuple[tuple[int, int, int], ...]
    map50_95: float | None = None

    @property
    def map50(self) -> float | None:
        return None if self.map50_95 is None else self.accuracy

    @property
    def terms(self) -> "Terms":
        return terms_for(self.map50_95)


@dataclass(frozen=True)
class Terms:
    """What tables and sentences call a task's figures."""

    accuracy: str
    heading: str
    class_figure: str
    case: str  # what is right or wrong


def terms_for(map50_95: float | None) -> Terms:
    if map50_95 is None:
        return Terms("accuracy", "Accuracy", "recall", "photo")
    return Terms("mAP50", "mAP50", "AP50", "object")


def score_classifier(answers: Sequence[Sequence[int]], samples: Samples) -> Scores:
    """Each answer lists class indices, likeliest first."""
    pairs = list(zip(samples.targets.tolist(), answers, strict=True))
    cells = Counter((target, answer[0]) for target, answer in pairs)
    actual = Counter(target for target, _ in pairs)
    predicted = Counter(answer[0] for answer in answers)
    classes = tuple(
        ClassScores(
            label=label,
            images=actual[index],
            precision=cells[index, index] / predicted[index] if predicted[index] else None,
            recall=cells[index, index] / actual[index] if actual[index] else None,
        )
        for index, label in enumerate(samples.classes)
    )
    right = sum(cells[index, index] for index in actual)
    return Scores(
        images=len(pairs),
        accuracy=right / len(pairs),
        accuracy_interval=wilson_interval(right, len(pairs)),
        top5_accuracy=fmean(target in answer[:5] for target, answer in pairs),
        balanced_accuracy=fmean(row.recall for row in classes if row.recall is not None),
        classes=classes,
        confusion=tuple((*cell, count) for cell, count in sorted(cells.items())),
    )
