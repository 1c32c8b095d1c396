"""Each class's precision-recall curve on the test photos, small enough to store."""

from collections.abc import Collection

import numpy as np
from sklearn.metrics import average_precision_score, precision_recall_curve

from edgecnn.data.samples import Samples
from edgecnn.runs.exports import PrecisionRecallCurve
from edgecnn.tasks.classification.confidence import Probabilities
from edgecnn.tasks.classification.operating_point import as_logits, margins_of

_MOST_CLASSES = 12
_MOST_POINTS = 50


def precision_recall_curves(
    probabilities: Probabilities, test: Samples, first: Collection[str]
) -> tuple[PrecisionRecallCurve, ...]:
    """Trace what each class's offset could do. Of many classes, keep `first` and the weakest."""
    logits = as_logits(probabilities)
    curves = []
    for index in np.unique(test.targets).tolist():
        is_own, margins = test.targets == index, margins_of(logits, index)
        precision, recall, _ = precision_recall_curve(is_own, margins, drop_intermediate=True)
        kept = np.unique(np.linspace(0, len(recall) - 1, _MOST_POINTS).round().astype(int))
        curves.append(
            PrecisionRecallCurve(
                label=test.classes[index],
                average_precision=float(average_precision_score(is_own, margins)),
                recall=tuple(recall[kept].round(3).tolist()),
                precision=tuple(precision[kept].round(3).tolist()),
            )
        )
    curves.sort(key=lambda curve: (curve.label not in first, curve.average_precision))
    return tuple(curves[:_MOST_CLASSES])
