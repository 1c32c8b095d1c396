"""Turn a model's raw outputs into its answer, and decide when it abstains."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecnn.runtime.boxes import boxes_for_map
from edgecnn.runtime.card import CLASSIFICATION, DETECTION, ModelCard

# Why an answer is unsure.
AMBIGUOUS = "ambiguous"  # no class scores highly enough
UNFAMILIAR = "unfamiliar"  # it is unlike the training photos
BLANK = "blank"

_BLANK_SPREAD = 12  # grey levels: a dark sensor is not quite even


def top_classes(outputs: Sequence[NDArray[np.float32]]) -> list[int]:
    """Return the five likeliest class indices, best first. Ties go to the lower, as in argmax."""
    return [int(index) for index in np.argsort(-outputs[0].ravel(), kind="stable")[:5]]


def is_blank(pixels: NDArray[np.uint8]) -> bool:
    """Tell whether a picture is all one grey, as from a covered or dead camera."""
    return int(pixels.max()) - int(pixels.min()) <= _BLANK_SPREAD


def reason_to_abstain(
    outputs: Sequence[NDArray[np.float32]], pixels: NDArray[np.uint8], card: ModelCard
) -> str | None:
    """Return why a classifier is unsure of a picture, or None if it is not.

    `outputs` are the probabilities and, if the file has it, the unfamiliarity.
    """
    probabilities, *unfamiliarity = outputs
    if card.unsure.blank and is_blank(pixels):
        return BLANK
    best = int(probabilities.argmax())
    # To withhold a class with a chosen recall would be to miss it.
    if unfamiliarity and unfamiliarity[0] > 1 and card.labels[best] not in card.target_recall:
        return UNFAMILIAR
    return AMBIGUOUS if float(probabilities[best]) < card.unsure.threshold else None


# For each task, a function from one photo's outputs and the model's card to a JSON answer.
DECODERS: dict[str, Callable[..., Any]] = {
    CLASSIFICATION: lambda outputs, _: top_classes(outputs),
    DETECTION: boxes_for_map,
}
