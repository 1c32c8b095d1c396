"""The confusion matrix, normalised by row and cut to a size that can be read."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from edgecnn.tasks.classification.mistakes import Mistake
from edgecnn.tasks.scores import Scores

MOST_CLASSES = 24


@dataclass(frozen=True)
class Cell:
    """The photos of one true class that were given one answer."""

    photos: int
    share: float
    right: bool
    examples: tuple[Mistake, ...]  # some of them, with the most confident first


@dataclass(frozen=True)
class ConfusionMatrix:
    """A row for each true class, and a column for each answer."""

    columns: list[str]
    rows: list[tuple[str, list[Cell]]]
    cut: bool  # only the weakest classes are shown, and a last column takes the rest


def confusion_matrix(scores: Scores, examples: Sequence[Mistake] = ()) -> ConfusionMatrix:
    """Build the matrix, for at most the `MOST_CLASSES` classes with the lowest recall."""
    recalls = [math.inf if row.recall is None else row.recall for row in scores.classes]
    weakest_first = sorted(range(len(recalls)), key=recalls.__getitem__)
    shown = sorted(weakest_first[:MOST_CLASSES])
    columns = [scores.classes[index].label for index in shown]
    cut = len(shown) < len(recalls)
    if cut:
        columns.append("any other")
    column_of = {index: column for column, index in enumerate(shown)}
    photos: Counter[tuple[int, int]] = Counter()
    for actual, predicted, count in scores.confusion:
        photos[actual, column_of.get(predicted, len(shown))] += count
    column_of_label = {scores.classes[index].label: column for index, column in column_of.items()}
    examples_of = defaultdict(list)
    for example in examples:
        examples_of[example.label, column_of_label.get(example.answer, len(shown))].append(example)
    rows = []
    for index in shown:
        row = scores.classes[index]
        counts = [photos[index, column] for column in range(len(columns))]
        cells = [
            Cell(
                count,
                count / (row.images or 1),
                right=column == column_of[index],
                examples=tuple(examples_of[row.label, column]),
            )
            for column, count in enumerate(counts)
        ]
        rows.append((row.label, cells))
    return ConfusionMatrix(columns, rows, cut)
