"""A classifier's precision-recall curves."""

from collections.abc import Iterator

import numpy as np

from edgecnn.data.samples import Samples
from edgecnn.tasks.classification.confidence import Probabilities
from edgecnn.tasks.classification.operating_point import as_logits, margins_of
from edgecnn.tasks.curves import PrecisionRecallCurve


def classifier_curves(
    probabilities: Probabilities, test: Samples
) -> Iterator[PrecisionRecallCurve]:
    """Trace what each class's offset could do."""
    logits = as_logits(probabilities)
    for index in np.unique(test.targets).tolist():
        margins = margins_of(logits, index)
        order = np.argsort(-margins, kind="stable")
        hits = np.cumsum(test.targets[order] == index)
        # No threshold can part photos of equal margins.
        ends = np.flatnonzero(np.diff(margins[order], append=-np.inf))
        recall, precision = hits[ends] / hits[-1], hits[ends] / (ends + 1)
        average = float(np.diff(recall, prepend=0) @ precision)
        last = np.searchsorted(recall, 1) + 1
        yield PrecisionRecallCurve.of(
            test.classes[index],
            average,
            np.append(0, recall[:last]),
            np.append(1, precision[:last]),
        )
