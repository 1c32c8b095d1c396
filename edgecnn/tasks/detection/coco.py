"""Match a detector's boxes with the labelled ones, in COCO's own evaluator."""

import io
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

_RESAMPLES = 200
_RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Matches:
    """One class's boxes on all the photos, best first."""

    average_precision: Floats  # at each IoU from 0.5 to 0.95; NaN if the class has no object
    objects: Indices  # how many each photo has
    photos: Indices  # of each box
    rows: Indices  # its place in that photo's answer
    scores: Floats
    matched: Indices  # (IoUs, boxes): its object's place among the photo's, or -1
    counted: NDArray[np.bool_]  # (IoUs, boxes): false on a crowd

    @property
    def sure(self) -> NDArray[np.bool_]:
        return np.asarray(self.counted[0] & (self.scores >= MIN_SCORE))

    @property
    def found(self) -> set[tuple[int, int]]:
        """The photo and the place of each object that a sure box overlaps by half."""
        hits = self.sure & (self.matched[0] >= 0)
        return set(zip(self.photos[hits].tolist(), self.matched[0, hits].tolist(), strict=True))

    def resampled(self, thresholds: int) -> Floats:
        """Average precision with the photos drawn again, alike for every class and model."""
        count, rng = len(self.objects), np.random.default_rng(0)
        outcomes = [
            (self.photos[counted], np.flatnonzero(matched[counted] >= 0))
            for matched, counted in zip(self.matched[:thresholds], self.counted, strict=False)
        ]
        draws = (
            np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES)
        )
        return np.array([[self.weighted(times, *own) for own in outcomes] for times in draws])

    def weighted(self, times: Indices, photos: Indices, hits: Indices) -> float:
        if not (total := times @ self.objects):
            return np.nan
        right = np.cumsum(times[photos[hits]])
        precision = right / np.maximum(np.cumsum(times[photos])[hits], 1)
        best_beyond = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
        return float(best_beyond[np.searchsorted(right / total, _RECALLS)].mean())


def match_boxes(answers: Sequence[Any], samples: Samples) -> list[Matches]:
    """For each class. An answer has a row of class, score and edges for each box."""
    if not find_spec("pycocotools"):  # 32-bit ARM has no wheel of it
        raise MachineError("Scoring a detector needs pycocotools. Run `pip install pycocotools`.")
    from pycocotools.cocoeval import COCOeval

    labelled, found = [], []
    for photo, answer in enumerate(answers):
        for place, (kind, ignored, *edges) in enumerate(samples.boxes(photo).tolist()):
            labelled.append(_entry(photo, place, kind, edges) | {"iscrowd": int(ignored)})
        rows = np.reshape(answer, (-1, 6)).astype(float)
        rows[:, 2:] = rows[:, 2:].reshape(-1, 2, 2).clip(*samples.view(photo)).reshape(-1, 4)
        for place, (kind, score, *edges) in enumerate(rows.tolist()):
            found.append(_entry(photo, place, kind, edges) | {"score": score})
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_indexed(labelled, samples), _indexed(found, samples), "bbox")
        rules = evaluation.params
        rules.maxDets, rules.areaRng, rules.areaRngLbl = [MAX_BOXES], rules.areaRng[:1], ["all"]
        evaluation.evaluate()
        evaluation.accumulate()
    precision, count = evaluation.eval["precision"][..., 0, 0], len(samples)
    average = np.where(precision < 0, np.nan, precision).mean(axis=1)
    places = [np.array([-1, *(own["place"] for own in side)]) for side in (labelled, found)]
    return [
        _matches(evaluation.evalImgs[kind * count : (kind + 1) * count], average[:, kind], *places)
        for kind in range(len(samples.classes))
    ]


def _entry(photo: int, place: int, kind: float, edges: Sequence[float]) -> dict[str, Any]:
    width, height = edges[2] - edges[0], edges[3] - edges[1]
    box = {"bbox": [*edges[:2], width, height], "area": abs(width * height)}
    return {"image_id": photo, "place": place, "category_id": int(kind), **box}


def _indexed(entries: list[dict[str, Any]], samples: Samples) -> Any:
    from pycocotools.coco import COCO

    index = COCO()
    index.dataset = {
        "images": [{"id": photo} for photo in range(len(samples))],
        "categories": [{"id": kind} for kind in range(len(samples.classes))],
        # To the evaluator, 0 means no match.
        "annotations": [entry | {"id": number} for number, entry in enumerate(entries, 1)],
    }
    index.createIndex()
    return index


def _matches(
    by_photo: Sequence[dict[str, Any] | None], average: Floats, objects: Indices, boxes: Indices
) -> Matches:
    """`objects` and `boxes` give the place of each, by its id."""
    seen = [own for own in by_photo if own]
    scores = np.array([score for own in seen for score in own["dtScores"]])
    order = np.argsort(-scores, kind="stable")

    def table(key: str) -> Indices:
        parts = [np.zeros((len(average), 0)), *(own[key] for own in seen)]
        return np.hstack(parts).astype(np.intp)[:, order]

    return Matches(
        average_precision=average,
        objects=np.array([np.sum(own["gtIgnore"] == 0) if own else 0 for own in by_photo]),
        photos=np.array([own["image_id"] for own in seen for _ in own["dtIds"]], np.intp)[order],
        rows=boxes[[number for own in seen for number in own["dtIds"]]][order],
        scores=scores[order],
        matched=objects[table("dtMatches")],
        counted=table("dtIgnore") == 0,
    )
