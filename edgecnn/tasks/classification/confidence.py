"""A classifier's confidence: temperature scaling, and the threshold under which it abstains.

Temperature scaling (Guo et al. 2017) divides the logits by one number, so that a score of 0.9 is
right nine times in ten. Under the threshold the model answers "unsure" (selective classification).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Indices, Samples
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.postprocessing import reason_to_abstain
from edgecnn.tasks.statistics import wilson_interval

Probabilities = NDArray[np.float32]  # (photos, classes)
FileOutputs = Sequence[Sequence[NDArray[np.float32]]]  # a file's tensors for each photo

# Under this, a calibrated answer is more likely wrong than right, whatever the target allows.
_LEAST_THRESHOLD = 0.5
# The lowest threshold that just meets the target on a sample tends to miss it on new photos.
_MARGIN_CONFIDENCE = 0.6
_TEMPERATURES = np.geomspace(0.2, 5, 65)


@dataclass(frozen=True)
class Answered:
    """How many photos a model answers instead of abstaining, and how many of those rightly."""

    images: int
    answered: int
    right: int  # of those answered

    @property
    def share(self) -> float:
        return self.answered / self.images

    @property
    def precision(self) -> float | None:
        return self.right / self.answered if self.answered else None


@dataclass(frozen=True)
class Abstention:
    """How a classifier's file does on test photos, given that it may answer "unsure"."""

    test: Answered
    target_precision: float | None  # None for a file that is outside its run
    unanswered_classes: tuple[str, ...] = ()  # no photo of theirs gets a sure, right answer

    @classmethod
    def of(
        cls, outputs: FileOutputs, test: Samples, card: ModelCard, target_precision: float | None
    ) -> "Abstention":
        """Measure a file's abstentions from its outputs on the test photos."""
        sure = is_answered(outputs, test, card)
        sure_and_right = sure & np.equal([tensors[0].argmax() for tensors in outputs], test.targets)
        unanswered = np.setdiff1d(test.targets, test.targets[sure_and_right])
        return cls(
            Answered(len(test), int(sure.sum()), int(sure_and_right.sum())),
            target_precision,
            tuple(test.classes[target] for target in unanswered),
        )


def is_answered(outputs: FileOutputs, samples: Samples, card: ModelCard) -> NDArray[np.bool_]:
    """Say for each photo whether a board would give its answer, and not "unsure"."""
    return np.array([not reason for reason in reasons_to_abstain(outputs, samples, card)])


def reasons_to_abstain(outputs: FileOutputs, samples: Samples, card: ModelCard) -> list[str | None]:
    frames = (pixels for batch in samples.batches() for pixels in batch)
    pairs = zip(outputs, frames, strict=True)
    return [reason_to_abstain(tensors, pixels, card) for tensors, pixels in pairs]


def fit_temperature(probabilities: Probabilities, targets: Indices) -> float:
    """Return the temperature that minimises the negative log-likelihood of the labels."""
    count, classes = probabilities.shape
    # Platt's smoothing: a hundred right answers do not prove that there are no wrong ones.
    smoothing = 1 / (count + 2)

    def loss(temperature: float) -> float:
        logs = _scaled_log_probabilities(probabilities, temperature)
        label_logs = logs[np.arange(count), targets]
        return float(
            -((1 - smoothing) * label_logs + smoothing * logs.sum(axis=1) / classes).mean()
        )

    return round(float(min(_TEMPERATURES, key=loss)), 3)


def apply_temperature(probabilities: Probabilities, temperature: float) -> Probabilities:
    """Return the probabilities that the logits give once divided by the temperature."""
    return np.exp(_scaled_log_probabilities(probabilities, temperature)).astype(np.float32)


def choose_threshold(
    probabilities: Probabilities, targets: Indices, precision: float
) -> tuple[float, bool]:
    """Return the lowest threshold that gives this precision, and whether these photos confirm it.

    If no threshold does, the temperature-scaled score is trusted: the threshold is the precision.
    """
    scores = probabilities.max(axis=1)
    order = np.argsort(-scores, kind="stable")
    right = np.cumsum(probabilities.argmax(axis=1)[order] == targets[order])
    ranked = np.append(scores[order], 0).tolist()
    floor = min(_LEAST_THRESHOLD, precision)
    for count in range(int((scores >= floor).sum()), 0, -1):
        last, following = ranked[count - 1 : count + 1]
        least_precision = wilson_interval(int(right[count - 1]), count, _MARGIN_CONFIDENCE)[0]
        if last > following and least_precision >= precision:
            return (floor if following <= floor else (last + following) / 2), True
    return precision, False


def _scaled_log_probabilities(
    probabilities: Probabilities, temperature: float
) -> NDArray[np.float64]:
    logits = np.log(np.maximum(probabilities, 1e-38), dtype=np.float64) / temperature
    logits -= logits.max(axis=1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))
