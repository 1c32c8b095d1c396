"""From a model's raw outputs to its answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecnn.runtime.boxes import boxes_for_map
from edgecnn.runtime.card import CLASSIFICATION, DETECTION, AbstainRule

_BLANK_SPREAD = 12  # grey levels: a dark sensor is not quite even


def top_classes(outputs: Sequence[NDArray[np.float32]]) -> list[int]:
    """The five likeliest class indices, best first. A tie goes to the lower, as in argmax."""
    return [int(index) for index in np.argsort(-outputs[0].ravel(), kind="stable")[:5]]


def is_blank(pixels: NDArray[np.uint8]) -> bool:
    return int(pixels.max()) - int(pixels.min()) <= _BLANK_SPREAD


def is_unsure(score: float, pixels: NDArray[np.uint8], caution: AbstainRule) -> bool:
    return score < caution.threshold or (caution.blank and is_blank(pixels))


# From one photo's outputs and the model's card, to plain JSON values.
DECODERS: dict[str, Callable[..., Any]] = {
    CLASSIFICATION: lambda outputs, _: top_classes(outputs),
    DETECTION: boxes_for_map,
}
