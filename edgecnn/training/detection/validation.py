"""A detector's validation metrics, and the score that chooses between its epochs."""

import numpy as np
from keras import ops
from scipy.special import expit

from edgecnn.data.samples import Samples
from edgecnn.graph.graph import Array
from edgecnn.runs.records import Metrics
from edgecnn.runtime.boxes import decode_boxes, own_detector_card
from edgecnn.tasks import Outputs
from edgecnn.tasks.detection.coco import match_boxes
from edgecnn.training.detection.loss import detection_loss
from edgecnn.training.detection.targets import grid_targets

# Fainter boxes add little to mAP50, and take most of the time.
_MIN_SCORE = 0.05
_PHOTOS_AT_ONCE = 32  # the loss holds a dozen tensors of the grids' size


def as_file_outputs(grid: Array) -> Outputs:
    """Turn one photo's (rows, columns, 4 + classes) into the boxes and scores that a file gives."""
    cells = grid.reshape(-1, grid.shape[-1])
    return [cells[:, :4], expit(cells[:, 4:])]


def validation_metrics(grids: Array, samples: Samples) -> Metrics:
    """Compute the loss and the mAP50 of each photo's outputs."""
    shape = len(samples.classes), samples.cache.preprocessing
    losses = []
    for start in range(0, len(samples), _PHOTOS_AT_ONCE):
        outputs = grids[start : start + _PHOTOS_AT_ONCE]
        targets = [grid_targets(samples.boxes(start + n), *shape) for n in range(len(outputs))]
        loss = detection_loss(*map(ops.convert_to_tensor, (np.stack(targets), outputs)))
        losses += ops.convert_to_numpy(loss).tolist()
    return {"val_loss": float(np.mean(losses)), "val_map50": map50(grids, samples)}


def map50(grids: Array, samples: Samples) -> float:
    card = own_detector_card(samples.classes, samples.cache.preprocessing)
    answers = [decode_boxes(as_file_outputs(grid), card, _MIN_SCORE) for grid in grids]
    by_class = match_boxes(answers, samples, iou_thresholds=1)
    return float(np.nanmean([matches.ap50 for matches in by_class]))


def selection_score(metrics: Metrics) -> tuple[float, float]:
    return metrics["val_map50"], -metrics["val_loss"]
