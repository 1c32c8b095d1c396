"""Tasks: what the commands need of a classifier or a detector, behind one interface.

A `Task` reads labels, decodes outputs, scores them, and compares two models. It needs no Keras, so
that benchmarks can run on a board. Its head, its loss and its distance between outputs do, and are
its entry in `edgecnn.training.objectives`. Its half on a board is `edgecnn.runtime.predictor`.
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
from edgecnn.tasks.classification.compare import compare_classifiers, tally_classifiers
from edgecnn.tasks.classification.gate import judge_classifier
from edgecnn.tasks.classification.metrics import score_classifier
from edgecnn.tasks.classification.review import review_classifier
from edgecnn.tasks.compare import Answers, Changes
from edgecnn.tasks.dead_classes import Tallies
from edgecnn.tasks.detection.compare import compare_detectors, tally_detectors
from edgecnn.tasks.detection.gate import judge_detector
from edgecnn.tasks.detection.metrics import score_detector
from edgecnn.tasks.detection.review import review_detector
from edgecnn.tasks.gate import Verdict
from edgecnn.tasks.named_metrics import CLASSIFICATION_METRICS, DETECTION_METRICS, TaskMetrics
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


def _review_detector(model: Model, splits: Splits) -> Review:
    return review_detector([boxes for [boxes] in model(splits.test)], splits.test)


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
    ),
    DETECTION: Task(
        name=DETECTION,
        metrics=DETECTION_METRICS,
        can_abstain=False,
        read_labels=read_boxes,
        decode=DECODERS[DETECTION],
        score=score_detector,
        tally=tally_detectors,
        compare=compare_detectors,
        condense=lambda outputs, card: [decode_boxes(outputs, card, 0)],
        decode_condensed=lambda outputs: outputs[0],
        judge=judge_detector,
        review=_review_detector,
    ),
}
