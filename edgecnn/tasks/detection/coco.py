"""Match a detector's boxes with the labelled objects, using COCO's evaluator (pycocotools)."""

import io
import math
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Indices, Samples
from edgecnn.runtime.boxes import MIN_SCORE
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.nms import MAX_BOXES

Floats = NDArray[np.float64]

IOU_THRESHOLDS = 10  # COCO's, from 0.5 to 0.95

_RESAMPLES = 200
_RECALL_POINTS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Matches:
    """One class's predicted boxes on all the photos, highest score first, and what they hit."""

    average_precision: Floats  # (IoU thresholds,); NaN if the class has no object
    objects: Indices  # (photos,): how many objects each has
    photos: Indices  # (boxes,): the photo of each
    rows: Indices  # (boxes,): its row in that photo's answer
    scores: Floats  # (boxes,)
    matched: Indices  # (IoU thresholds, boxes): its object's row in the photo's labels, or -1
    counted: NDArray[np.bool_]  # (IoU thresholds, boxes): false where it hits an ignored object
    min_score: float

    @property
    def ap50(self) -> float:
        return float(self.average_precision[0])

    @property
    def is_confident(self) -> NDArray[np.bool_]:
        """For each box, whether it counts and reaches the model's threshold."""
        return np.asarray(self.counted[0] & (self.scores >= self.min_score))

    @property
    def detected(self) -> set[tuple[int, int]]:
        """The photo and the row of each object that a confident box hits at an IoU of 0.5."""
        hits = self.is_confident & (self.matched[0] >= 0)
        return set(zip(self.photos[hits].tolist(), self.matched[0, hits].tolist(), strict=True))

    def bootstrap(self, thresholds: int) -> Floats:
        """Return the average precision on resampled photos, as (resamples, IoU thresholds).

        Every class and model gets the same resamples, so their differences are paired.
        """
        count = len(self.objects)
        rng = np.random.default_rng(0)
        outcomes = [
            (self.photos[counted], np.flatnonzero(matched[counted] >= 0))
            for matched, counted in zip(self.matched[:thresholds], self.counted, strict=False)
        ]
        resampled = []
        for _ in range(_RESAMPLES):
            repeats = np.bincount(rng.integers(count, size=count), minlength=count)
            resampled.append([self.weighted_ap(repeats, *outcome) for outcome in outcomes])
        return np.array(resampled)

    def weighted_ap(self, repeats: Indices, photos: Indices, hits: Indices) -> float:
        """Return COCO's 101-point average precision, with each photo counted `repeats` times.

        `photos` has the photo of each box, and `hits` the positions of the true positives.
        """
        total = repeats @ self.objects
        if not total:
            return np.nan
        true_positives = np.cumsum(repeats[photos[hits]])
        precision = true_positives / np.maximum(np.cumsum(repeats[photos])[hits], 1)
        interpolated = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
        return float(interpolated[np.searchsorted(true_positives / total, _RECALL_POINTS)].mean())


def match_boxes(
    answers: Sequence[Any],
    samples: Samples,
    min_score: float = MIN_SCORE,
    iou_thresholds: int = IOU_THRESHOLDS,
    sides: tuple[float, float] = (0, math.inf),
) -> list[Matches]:
    """Return the matches of each class. An answer is (boxes, 6): class, score and four edges.

    `min_score` is the model's threshold, which counts for precision and recall but not for AP.
    Objects whose √(width × height) is not within `sides` are ignored.
    """
    if not find_spec("pycocotools"):  # 32-bit ARM has no wheel of it
        raise MachineError("Scoring a detector needs pycocotools. Run `pip install pycocotools`.")
    from pycocotools.cocoeval import COCOeval

    labelled = []
    predicted = []
    for photo, answer in enumerate(answers):
        for row, (class_index, ignored, *edges) in enumerate(samples.boxes(photo).tolist()):
            labelled.append(_annotation(photo, row, class_index, edges) | {"iscrowd": int(ignored)})
        boxes = np.reshape(answer, (-1, 6)).astype(float)
        boxes[:, 2:] = boxes[:, 2:].reshape(-1, 2, 2).clip(*samples.view(photo)).reshape(-1, 4)
        for row, (class_index, score, *edges) in enumerate(boxes.tolist()):
            predicted.append(_annotation(photo, row, class_index, edges) | {"score": score})

    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_as_coco(labelled, samples), _as_coco(predicted, samples), "bbox")
        evaluation.params.iouThrs = evaluation.params.iouThrs[:iou_thresholds]
        evaluation.params.maxDets = [MAX_BOXES]
        evaluation.params.areaRng = [[side**2 for side in sides]]
        evaluation.params.areaRngLbl = ["all"]
        evaluation.evaluate()
        evaluation.accumulate()

    precision = evaluation.eval["precision"][..., 0, 0]  # (IoU thresholds, recalls, classes)
    average_precision = np.where(precision < 0, np.nan, precision).mean(axis=1)
    object_rows = _rows_by_id(labelled)
    box_rows = _rows_by_id(predicted)
    count = len(samples)
    return [
        _class_matches(
            evaluation.evalImgs[index * count : (index + 1) * count],
            average_precision[:, index],
            object_rows,
            box_rows,
            min_score,
        )
        for index in range(len(samples.classes))
    ]


def _annotation(photo: int, row: int, class_index: float, edges: Sequence[float]) -> dict[str, Any]:
    left, top, right, bottom = edges
    return {
        "image_id": photo,
        "row": row,
        "category_id": int(class_index),
        "bbox": [left, top, right - left, bottom - top],
        "area": abs((right - left) * (bottom - top)),
    }


def _as_coco(annotations: list[dict[str, Any]], samples: Samples) -> Any:
    from pycocotools.coco import COCO

    coco = COCO()
    coco.dataset = {
        "images": [{"id": photo} for photo in range(len(samples))],
        "categories": [{"id": index} for index in range(len(samples.classes))],
        # Ids start at 1, since to the evaluator 0 means no match.
        "annotations": [entry | {"id": number} for number, entry in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco


def _rows_by_id(annotations: list[dict[str, Any]]) -> Indices:
    return np.array([-1, *(annotation["row"] for annotation in annotations)])


def _class_matches(
    by_photo: Sequence[dict[str, Any] | None],
    average_precision: Floats,
    object_rows: Indices,
    box_rows: Indices,
    min_score: float,
) -> Matches:
    """Join the evaluator's results for one class. A photo with no box or object has None."""
    results = [result for result in by_photo if result]
    scores = np.array([score for result in results for score in result["dtScores"]])
    order = np.argsort(-scores, kind="stable")
    photos = [result["image_id"] for result in results for _ in result["dtIds"]]
    box_ids = [box_id for result in results for box_id in result["dtIds"]]

    def by_threshold(key: str) -> Indices:
        parts = [np.zeros((len(average_precision), 0)), *(result[key] for result in results)]
        return np.hstack(parts).astype(np.intp)[:, order]

    return Matches(
        average_precision=average_precision,
        objects=np.array([np.sum(result["gtIgnore"] == 0) if result else 0 for result in by_photo]),
        photos=np.array(photos, np.intp)[order],
        rows=box_rows[box_ids][order],
        scores=scores[order],
        matched=object_rows[by_threshold("dtMatches")],
        counted=by_threshold("dtIgnore") == 0,
        min_score=min_score,
    )
