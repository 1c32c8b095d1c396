"""Turn a model's raw outputs into its answer, and decide when it abstains."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecnn.runtime.boxes import boxes_for_map
from edgecnn.runtime.card import CLASSIFICATION, DETECTION, AbstainRule

# Why an answer is unsure.
AMBIGUOUS = "ambiguous"  # no class scores highly enough
BLANK = "blank"

_BLANK_SPREAD = 12  # grey levels: a dark sensor is not quite even


def top_classes(outputs: Sequence[NDArray[np.float32]]) -> list[int]:
    """Return the five likeliest class indices, best first. Ties go to the lower, as in argmax."""
    return [int(index) for index in np.argsort(-outputs[0].ravel(), kind="stable")[:5]]


def is_blank(pixels: NDArray[np.uint8]) -> bool:
    """Tell whether a picture is all one grey, as from a covered or dead camera."""
    return int(pixels.max()) - int(pixels.min()) <= _BLANK_SPREAD


def reason_to_abstain(
    score: float, pixels: NDArray[np.uint8], abstain_rule: AbstainRule
) -> str | None:
    """Return why a picture whose best class has this score is unsure, or None if it is not."""
    if abstain_rule.blank and is_blank(pixels):
        return BLANK
    return AMBIGUOUS if score < abstain_rule.threshold else None


# For each task, a function from one photo's outputs and the model's card to a JSON answer.
DECODERS: dict[str, Callable[..., Any]] = {
    CLASSIFICATION: lambda outputs, _: top_classes(outputs),
    DETECTION: boxes_for_map,
}
