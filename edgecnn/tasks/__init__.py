"""What the commands need of a classifier or a detector, behind one interface.

`edgecnn.runtime.predictor.Predictor` is its half on a board.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.photos import Dataset
from edgecnn.data.readers.annotations.reading import holds_boxes, read_boxes
from edgecnn.data.readers.sources import read_classes
from edgecnn.data.samples import Samples, Splits
from edgecnn.runtime.boxes import decode_boxes
from edgecnn.runtime.card import CLASSIFICATION, DETECTION, ModelCard
from edgecnn.runtime.postprocessing import DECODERS, top_classes
from edgecnn.tasks.compare import Answers, Changes, compare_classifiers, tally_classifiers
from edgecnn.tasks.dead_classes import Tallies
from edgecnn.tasks.detection.metrics import (
    compare_detectors,
    judge_detector,
    score_detector,
    tally_detectors,
)
from edgecnn.tasks.gate import Verdict, judge_classifier
from edgecnn.tasks.review import Review, review_classifier, review_detector
from edgecnn.tasks.scores import Scores, score_classifier

Outputs: TypeAlias = Sequence[NDArray[np.float32]]  # a model's tensors for one photo
Answer: TypeAlias = Any  # decoded outputs, as plain JSON values
Model: TypeAlias = Callable[[Samples], list[Outputs]]  # its condensed outputs for each photo


@dataclass(frozen=True)
class Task:
    name: str
    can_abstain: bool  # export fits its scores, and chooses when it is unsure
    read_labels: Callable[[Path], Dataset]
    decode: Callable[[Outputs, ModelCard], Answer]
    score: Callable[[Sequence[Answer], Samples], Scores]
    tally: Callable[[Answers, Answers], Tallies]
    compare: Callable[[Answers, Answers, float], Changes]
    # What is worth keeping of the outputs, for the three that follow.
    condense: Callable[[Outputs, ModelCard], Outputs]
    decode_condensed: Callable[[Outputs], Answer]
    # Float outputs, compressed outputs, their photos, the drop allowed in points, and how both
    # models did on some training photos.
    judge: Callable[[Sequence[Outputs], Sequence[Outputs], Samples, float, Tallies], Verdict]
    review: Callable[[Model, Splits], Review]


def task_of(source: Path) -> Task:
    """That which the labels in a folder or a file are for."""
    return TASKS[DETECTION if holds_boxes(source) else CLASSIFICATION]


def stack_probabilities(outputs: Sequence[Outputs]) -> NDArray[np.float32]:
    return np.stack([own[0] for own in outputs])


TASKS = {
    task.name: task
    for task in (
        Task(
            name=CLASSIFICATION,
            can_abstain=True,
            read_labels=read_classes,
            decode=DECODERS[CLASSIFICATION],
            score=score_classifier,
            tally=tally_classifiers,
            compare=compare_classifiers,
            condense=lambda outputs, _: outputs,
            decode_condensed=top_classes,
            judge=judge_classifier,
            review=lambda model, splits: review_classifier(
                *(
                    (s, stack_probabilities(model(s)))
                    for s in (splits.train, splits.val, splits.test)
                )
            ),
        ),
        Task(
            name=DETECTION,
            can_abstain=False,
            read_labels=read_boxes,
            decode=DECODERS[DETECTION],
            score=score_detector,
            tally=tally_detectors,
            compare=compare_detectors,
            condense=lambda outputs, card: [decode_boxes(outputs, card, 0)],
            decode_condensed=lambda outputs: outputs[0],
            judge=judge_detector,
            review=lambda model, splits: review_detector(
                [o[0] for o in model(splits.test)], splits.test
            ),
        ),
    )
}
