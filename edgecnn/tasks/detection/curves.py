"""A detector's precision-recall curves, and its mAP50 by the size of the objects."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from edgecnn.data.samples import Samples
from edgecnn.tasks.curves import PrecisionRecallCurve
from edgecnn.tasks.detection.coco import match_boxes

# COCO's limits of small and medium, and one for objects that span no more than two cells.
_SIDES = (0, 16, 32, 96, math.inf)


@dataclass(frozen=True)
class SizeScore:
    """The mAP50 on objects of some sizes. A size is √(width × height), in the input's pixels."""

    smallest: int
    largest: int | None
    objects: int
    map50: float


def detector_curves(answers: Sequence[Any], test: Samples) -> Iterator[PrecisionRecallCurve]:
    """Trace what each class's threshold could do, at an IoU of 0.5."""
    by_class = match_boxes(answers, test, iou_thresholds=1)
    for label, matches in zip(test.classes, by_class, strict=True):
        if matches.objects.any():
            ranks = 1 + np.flatnonzero(matches.matched[0, matches.counted[0]] >= 0)
            hits = np.arange(1, len(ranks) + 1)
            recall = np.append(0, hits / matches.objects.sum())
            yield PrecisionRecallCurve.of(label, matches.ap50, recall, np.append(1, hits / ranks))


def scores_by_size(answers: Sequence[Any], test: Samples) -> Iterator[SizeScore]:
    for smallest, largest in itertools.pairwise(_SIDES):
        by_class = match_boxes(answers, test, iou_thresholds=1, sides=(smallest, largest))
        if present := [matches for matches in by_class if matches.objects.any()]:
            yield SizeScore(
                smallest=int(smallest),
                largest=int(largest) if largest < math.inf else None,
                objects=sum(int(matches.objects.sum()) for matches in present),
                map50=fmean(matches.ap50 for matches in present),
            )
