"""The photos that a classifier gets wrong."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edgecnn.data.photos import Split
from edgecnn.data.samples import Samples
from edgecnn.tasks.classification.confidence import Probabilities


@dataclass(frozen=True)
class Mistake:
    """A photo whose label is not the model's answer."""

    sha256: str
    split: Split | None
    label: str
    answer: str
    score: float  # of the answer


def find_mistakes(probabilities: Probabilities, samples: Samples) -> list[Mistake]:
    """Return the misclassified photos, with the most confident mistake first."""
    wrong = probabilities.argmax(axis=1) != samples.targets
    return as_mistakes(np.flatnonzero(wrong).tolist(), probabilities, samples)


def as_mistakes(
    indices: Iterable[int], probabilities: Probabilities, samples: Samples
) -> list[Mistake]:
    """Describe the photos at these indices as mistakes, with the most confident first."""
    mistakes = []
    for index in indices:
        photo = samples.photos[index]
        scores = probabilities[index]
        answer = samples.classes[int(scores.argmax())]
        mistakes.append(
            Mistake(photo.sha256, photo.split, photo.label, answer, float(scores.max()))
        )
    return sorted(mistakes, key=lambda mistake: -mistake.score)
