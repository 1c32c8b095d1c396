"""Tasks: what the commands need of a classifier or a detector, behind one interface.

A `Task` reads labels, decodes outputs, scores them, and compares two models. It needs no Keras, so
that benchmarks can run on a board. Its head, its loss and its distance between outputs do, and are
its entry in `edgecnn.training.objectives`. Its half on a board is `edgecnn.runtime.predictor`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.photos import Dataset
from edgecnn.data.readers.formats import holds_boxes, read_boxes, read_classes
from edgecnn.data.samples import Samples, Splits
from edgecnn.runtime.boxes import MIN_SCORE, decode_boxes
from edgecnn.runtime.card import CLASSIFICATION, DETECTION, ModelCard
from edgecnn.runtime.postprocessing import DECODERS, top_classes
from edgecnn.tasks.classification.compare import compare_classifiers, tally_classifiers
from edgecnn.tasks.classification.curves import classifier_curves
from edgecnn.tasks.classification.gate import judge_classifier
from edgecnn.tasks.classification.metrics import score_classifier
from edgecnn.tasks.classification.operating_point import apply_offsets, choose_operating_point
from edgecnn.tasks.classification.review import review_classifier
from edgecnn.tasks.compare import Answers, Changes
from edgecnn.tasks.curves import PrecisionRecallCurve
from edgecnn.tasks.dead_classes import Tallies
from edgecnn.tasks.detection.compare import compare_detectors, tally_detectors
from edgecnn.tasks.detection.curves import detector_curves
from edgecnn.tasks.detection.gate import judge_detector
from edgecnn.tasks.detection.metrics import score_detector
from edgecnn.tasks.detection.operating_point import choose_detector_point, shift_scores
from edgecnn.tasks.detection.review import review_detector
from edgecnn.tasks.gate import Verdict
from edgecnn.tasks.named_metrics import CLASSIFICATION_METRICS, DETECTION_METRICS, TaskMetrics
from edgecnn.tasks.recall_targets import OperatingPoint
from edgecnn.tasks.review import Review
from edgecnn.tasks.scores import Scores

Outputs: TypeAlias = Sequence[NDArray[np.float32]]  # a model's tensors for one photo
Answer: TypeAlias = Any  # decoded outputs, as plain JSON values
Model: TypeAlias = Callable[[Samples], list[Outputs]]  # gives the condensed outputs for each photo


@dataclass(frozen=True)
class Task:
    """One kind of problem, as the functions that evaluate a model of it."""

    name: str
    metrics: TaskMetrics
    # Whether export applies temperature scaling, and sets a threshold for answering "unsure".
    can_abstain: bool
    read_labels: Callable[[Path], Dataset]
    decode: Callable[[Outputs, ModelCard], Answer]
    score: Callable[[Sequence[Answer], Samples], Scores]
    # These two take an old and a new model's answers. `compare` also takes --max-drop.
    tally: Callable[[Answers, Answers], Tallies]
    compare: Callable[[Answers, Answers, float], Changes]
    # Reduces the outputs to what is worth holding in memory. The rest take condensed outputs.
    condense: Callable[[Outputs, ModelCard], Outputs]
    decode_condensed: Callable[[Outputs], Answer]
    # The accuracy gate. It takes the float outputs, the compressed outputs, their photos,
    # --max-drop, and how both models did on some training photos.
    judge: Callable[[Sequence[Outputs], Sequence[Outputs], Samples, float, Tallies], Verdict]
    review: Callable[[Model, Splits], Review]
    curves: Callable[[Sequence[Outputs], Samples], Iterable[PrecisionRecallCurve]]
    # From the validation photos, the recall wanted of each class, and the photos' groups by hash.
    operating_point: Callable[
        [Sequence[Outputs], Samples, Mapping[str, float], Mapping[str, str]], OperatingPoint
    ]
    # Gives the outputs as they are with these offsets on the logits.
    shift: Callable[[Sequence[Outputs], Sequence[float]], list[Outputs]]
    min_score: float = MIN_SCORE  # at which a detector's precision and recall are taken


def task_for(card: ModelCard) -> Task:
    """Return a model's task, which for a detector counts the boxes that reach its threshold."""
    return _detection(card.unsure.threshold) if card.task == DETECTION else TASKS[card.task]


def task_of(source: Path) -> Task:
    """Return the task that the labels in a folder or a file are for."""
    return TASKS[DETECTION if holds_boxes(source) else CLASSIFICATION]


def stack_probabilities(outputs: Sequence[Outputs]) -> NDArray[np.float32]:
    """Stack a classifier's outputs for each photo into (photos, classes)."""
    return np.stack([tensors[0] for tensors in outputs])


def _review_classifier(model: Model, splits: Splits) -> Review:
    train, val, test = (
        (samples, stack_probabilities(model(samples)))
        for samples in (splits.train, splits.val, splits.test)
    )
    return review_classifier(train, val, test)


def _detection(min_score: float) -> Task:
    def boxes(outputs: Sequence[Outputs]) -> list[Answer]:
        return [tensors[0] for tensors in outputs]

    return Task(
        name=DETECTION,
        metrics=DETECTION_METRICS,
        can_abstain=False,
        read_labels=read_boxes,
        decode=DECODERS[DETECTION],
        score=partial(score_detector, min_score=min_score),
        tally=tally_detectors,
        compare=compare_detectors,
        condense=lambda outputs, card: [decode_boxes(outputs, card, 0)],
        decode_condensed=lambda outputs: outputs[0],
        judge=partial(judge_detector, min_score=min_score),
        review=lambda model, splits: review_detector(
            boxes(model(splits.test)), splits.test, min_score
        ),
        curves=lambda outputs, test: detector_curves(boxes(outputs), test),
        operating_point=lambda outputs, val, recalls, groups: choose_detector_point(
            boxes(outputs), val, recalls, groups, min_score
        ),
        shift=lambda outputs, offsets: [[shift_scores(rows, offsets)] for rows in boxes(outputs)],
        min_score=min_score,
    )


TASKS = {
    CLASSIFICATION: Task(
        name=CLASSIFICATION,
        metrics=CLASSIFICATION_METRICS,
        can_abstain=True,
        read_labels=read_classes,
        decode=DECODERS[CLASSIFICATION],
        score=score_classifier,
        tally=tally_classifiers,
        compare=compare_classifiers,
        condense=lambda outputs, _: outputs,
        decode_condensed=top_classes,
        judge=judge_classifier,
        review=_review_classifier,
        curves=lambda outputs, test: classifier_curves(stack_probabilities(outputs), test),
        operating_point=lambda outputs, val, recalls, groups: choose_operating_point(
            stack_probabilities(outputs), val, recalls, groups
        ),
        shift=lambda outputs, offsets: [
            [row] for row in apply_offsets(stack_probabilities(outputs), offsets)
        ],
    ),
    DETECTION: _detection(MIN_SCORE),
}
