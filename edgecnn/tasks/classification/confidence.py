"""Make a classifier's scores mean what they say, and choose the one below which it is unsure."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Indices, Samples
from edgecnn.runtime.card import AbstainRule
from edgecnn.runtime.postprocessing import is_unsure
from edgecnn.tasks.statistics import wilson_interval

Probabilities = NDArray[np.float32]  # (photos, classes)

# Under this, a calibrated answer is more likely wrong than right, whatever the target allows.
_LEAST_THRESHOLD = 0.5
# The lowest threshold that just meets the target on a sample tends to miss it on new photos.
_MARGIN_CONFIDENCE = 0.6
_TEMPERATURES = np.geomspace(0.2, 5, 65)


@dataclass(frozen=True)
class Answered:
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
        cls,
        probabilities: Probabilities,
        test: Samples,
        caution: AbstainRule,
        target_precision: float | None,
    ) -> "Abstention":
        sure = is_answered(probabilities, test, caution)
        sure_and_right = sure & (probabilities.argmax(axis=1) == test.targets)
        unanswered = np.setdiff1d(test.targets, test.targets[sure_and_right])
        return cls(
            Answered(len(test), int(sure.sum()), int(sure_and_right.sum())),
            target_precision,
            tuple(test.classes[target] for target in unanswered),
        )


def is_answered(
    probabilities: Probabilities, samples: Samples, caution: AbstainRule
) -> NDArray[np.bool_]:
    """Say for each photo whether a board would give its answer, and not "unsure"."""
    frames = (pixels for batch in samples.batches() for pixels in batch)
    pairs = zip(probabilities.max(axis=1).tolist(), frames, strict=True)
    return np.array([not is_unsure(score, pixels, caution) for score, pixels in pairs])


def fit_temperature(probabilities: Probabilities, targets: Indices) -> float:
    """The divisor of the logits that makes the labels likeliest."""
    count, classes = probabilities.shape
    # Platt's smoothing: a hundred right answers do not prove that there are no wrong ones.
    doubt = 1 / (count + 2)

    def loss(temperature: float) -> float:
        logs = _tempered_logs(probabilities, temperature)
        own = logs[np.arange(count), targets]
        return float(-((1 - doubt) * own + doubt * logs.sum(axis=1) / classes).mean())

    return round(float(min(_TEMPERATURES, key=loss)), 3)


def apply_temperature(probabilities: Probabilities, temperature: float) -> Probabilities:
    return np.exp(_tempered_logs(probabilities, temperature)).astype(np.float32)


def choose_threshold(
    probabilities: Probabilities, targets: Indices, precision: float
) -> tuple[float, bool]:
    """The lowest at which the answers have this precision; and whether these photos show it.

    If they cannot, the calibrated score has to speak for itself: the threshold is the precision.
    """
    scores = probabilities.max(axis=1)
    order = np.argsort(-scores, kind="stable")
    right = np.cumsum(probabilities.argmax(axis=1)[order] == targets[order])
    ranked = np.append(scores[order], 0).tolist()
    floor = min(_LEAST_THRESHOLD, precision)
    for count in range(int((scores >= floor).sum()), 0, -1):
        last, following = ranked[count - 1 : count + 1]
        surely = wilson_interval(int(right[count - 1]), count, _MARGIN_CONFIDENCE)[0]
        if last > following and surely >= precision:
            return (floor if following < floor else (last + following) / 2), True
    return precision, False


def _tempered_logs(probabilities: Probabilities, temperature: float) -> NDArray[np.float64]:
    logits = np.log(np.maximum(probabilities, 1e-38), dtype=np.float64) / temperature
    logits -= logits.max(axis=1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))
