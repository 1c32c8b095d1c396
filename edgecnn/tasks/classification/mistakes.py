"""The photos that a classifier gets wrong."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edgecnn.data.photos import Split
from edgecnn.data.samples import Samples
from edgecnn.tasks.classification.confidence import Probabilities


@dataclass(frozen=True)
class Mistake:
    sha256: str
    split: Split | None
    label: str
    answer: str
    score: float  # of the answer


def find_mistakes(probabilities: Probabilities, samples: Samples) -> list[Mistake]:
    """The most confident first."""
    wrong = probabilities.argmax(axis=1) != samples.targets
    return as_mistakes(np.flatnonzero(wrong).tolist(), probabilities, samples)


def as_mistakes(
    indices: Iterable[int], probabilities: Probabilities, samples: Samples
) -> list[Mistake]:
    found = []
    for index in indices:
        photo, scores = samples.photos[index], probabilities[index]
        answer = samples.classes[int(scores.argmax())]
        found.append(Mistake(photo.sha256, photo.split, photo.label, answer, float(scores.max())))
    return sorted(found, key=lambda mistake: -mistake.score)
