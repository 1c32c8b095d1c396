"""A classifier's accuracy, its precision and recall by class, and its confusion matrix."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from edgecnn.data.samples import Samples
from edgecnn.tasks.scores import ClassScores, Scores
from edgecnn.tasks.statistics import wilson_interval


def score_classifier(answers: Sequence[Sequence[int]], samples: Samples) -> Scores:
    """Score a classifier's answers, each of which lists class indices with the likeliest first."""
    pairs = list(zip(samples.targets.tolist(), answers, strict=True))
    confusion = Counter((target, answer[0]) for target, answer in pairs)
    actual = Counter(target for target, _ in pairs)
    predicted = Counter(answer[0] for answer in answers)
    classes = tuple(
        ClassScores(
            label=label,
            images=actual[index],
            precision=confusion[index, index] / predicted[index] if predicted[index] else None,
            recall=confusion[index, index] / actual[index] if actual[index] else None,
        )
        for index, label in enumerate(samples.classes)
    )
    right = sum(confusion[index, index] for index in actual)
    return Scores(
        images=len(pairs),
        accuracy=right / len(pairs),
        accuracy_interval=wilson_interval(right, len(pairs)),
        top5_accuracy=fmean(target in answer[:5] for target, answer in pairs),
        balanced_accuracy=fmean(row.recall for row in classes if row.recall is not None),
        classes=classes,
        confusion=tuple((*cell, count) for cell, count in sorted(confusion.items())),
    )
