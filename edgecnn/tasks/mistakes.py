"""The photos that a classifier gets wrong, and those whose label is the likelier fault."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edgecnn.data.photos import Split
from edgecnn.data.samples import Samples
from edgecnn.tasks.caution import Probabilities

_LEAST_SUSPICION = 0.6
_MOST_SUPPORT = 0.05  # for the photo's own label, over the score of the other


@dataclass(frozen=True)
class Mistake:
    sha256: str
    split: Split | None
    label: str
    answer: str
    score: float  # of the answer


def mistakes(probabilities: Probabilities, samples: Samples) -> list[Mistake]:
    """The most confident first."""
    wrong = probabilities.argmax(axis=1) != samples.targets
    return _described(np.flatnonzero(wrong).tolist(), probabilities, samples)


def suspect_labels(probabilities: Probabilities, samples: Samples) -> list[Mistake]:
    """Photos that look more like another class than that class's own photos do, on average.

    This is confident learning's test. It is best with scores from a model that never saw them.
    """
    own = probabilities[np.arange(len(samples)), samples.targets]
    classes = len(samples.classes)
    sizes = np.bincount(samples.targets, minlength=classes)
    typical = np.bincount(samples.targets, own, classes) / np.maximum(sizes, 1)
    answers, scores = probabilities.argmax(axis=1), probabilities.max(axis=1)
    sure = scores >= np.maximum(typical[answers], _LEAST_SUSPICION)
    suspects = np.flatnonzero(sure & (own <= _MOST_SUPPORT * scores))
    return _described(suspects.tolist(), probabilities, samples)


def _described(
    indices: Iterable[int], probabilities: Probabilities, samples: Samples
) -> list[Mistake]:
    found = []
    for index in indices:
        photo, scores = samples.photos[index], probabilities[index]
        answer = samples.classes[int(scores.argmax())]
        found.append(Mistake(photo.sha256, photo.split, photo.label, answer, float(scores.max())))
    return sorted(found, key=lambda mistake: -mistake.score)
