"""What differs from one kind of model to another: reading labels, decoding and scoring."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.photos import Dataset
from edgecnn.data.samples import Samples
from edgecnn.data.sources import read_classes
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.decoding import DECODERS
from edgecnn.tasks.gate import Verdict, judge_classifier
from edgecnn.tasks.scores import Scores, score_classifier

Outputs: TypeAlias = Sequence[NDArray[np.float32]]  # a model's tensors for one photo
Answer: TypeAlias = Any  # decoded outputs, as plain JSON values


@dataclass(frozen=True)
class Task:
    read_labels: Callable[[Path], Dataset]
    decode: Callable[[Outputs], Answer]
    score: Callable[[Sequence[Answer], Samples], Scores]
    # Float outputs, compressed outputs, their photos, and the drop allowed in points.
    judge: Callable[[Sequence[Outputs], Sequence[Outputs], Samples, float], Verdict]


TASKS = {
    CLASSIFICATION: Task(
        read_labels=read_classes,
        decode=DECODERS[CLASSIFICATION],
        score=score_classifier,
        judge=judge_classifier,
    )
}
