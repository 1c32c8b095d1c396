"""Precision-recall curves, small enough to store. Each task traces its own."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_MOST_CLASSES = 12
_MOST_POINTS = 50


@dataclass(frozen=True)
class PrecisionRecallCurve:
    """What one class's threshold could give on the test photos."""

    label: str
    average_precision: float
    recall: tuple[float, ...]
    precision: tuple[float, ...]

    @classmethod
    def of(
        cls, label: str, average_precision: float, recall: NDArray[Any], precision: NDArray[Any]
    ) -> Self:
        """Keep evenly spaced points of a whole curve."""
        kept = np.unique(np.linspace(0, len(recall) - 1, _MOST_POINTS).round().astype(int))
        points = (tuple(values[kept].round(3).tolist()) for values in (recall, precision))
        return cls(label, average_precision, *points)


def worth_showing(
    curves: Iterable[PrecisionRecallCurve], first: Collection[str]
) -> tuple[PrecisionRecallCurve, ...]:
    """Of many classes, keep `first` and the weakest."""
    ranked = sorted(curves, key=lambda curve: (curve.label not in first, curve.average_precision))
    return tuple(ranked[:_MOST_CLASSES])
