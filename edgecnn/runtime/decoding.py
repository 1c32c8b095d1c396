"""From a model's raw outputs to its answer. This is the board's half of a task."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgecnn.runtime.card import CLASSIFICATION


def top_classes(outputs: Sequence[NDArray[np.float32]]) -> list[int]:
    """The five likeliest class indices, best first. A tie goes to the lower, as in argmax."""
    return [int(index) for index in np.argsort(-outputs[0].ravel(), kind="stable")[:5]]


DECODERS = {CLASSIFICATION: top_classes}
