"""Find whether a left-right mirror keeps the classes of the user's own objects.

A linear probe is fitted on crops of the objects, and then sees mirrored validation crops. If it no
longer tells the classes apart, as with arrows or letters, then a mirror would change the labels.
"""

from collections import defaultdict

import cv2
import numpy as np
from sklearn.linear_model import Ridge

from edgecnn.data.samples import Indices, Samples
from edgecnn.graph.graph import Array
from edgecnn.runtime.preprocessing import Pixels
from edgecnn.settings import PLACEHOLDERS, TrainSettings
from edgecnn.training.initial_model import build_base_graph
from edgecnn.training.tuning.augmentation import keeps_labels

_CROP_SIZE = 64
_GRID = (4, 4)  # pooled features would lose where each part is
_MOST_OBJECTS = 1000  # in each split, shared between the classes
_MOST_OBJECTS_OF_A_CLASS = 64
_BATCH_SIZE = 64


def mirror_keeps_classes(settings: TrainSettings, train: Samples, val: Samples) -> bool:
    if len(train.classes) == 1:
        return True
    weights = None if settings.start_run else settings.weights  # a run's may be a detector's
    backbone = TrainSettings(model=settings.model, size=_CROP_SIZE, weights=weights)
    graph = build_base_graph(backbone.resolve(PLACEHOLDERS), 1)
    maps = [node.name for node in graph.nodes if node.activation and node.spatial == _GRID]
    model = graph.subgraph({"features": maps[-1]}).build()

    def features(crops: Pixels) -> Array:
        rows = model.predict(crops.astype(np.float32), _BATCH_SIZE, verbose=0)
        rows = rows.reshape(len(crops), -1)
        return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-6))

    (known, known_targets), (unseen, targets) = _crops(train), _crops(val)
    probe = Ridge(0.1).fit(features(known), np.eye(len(train.classes))[known_targets])
    plain, mirrored = (probe.predict(features(crops)) for crops in (unseen, unseen[:, :, ::-1]))
    return len(np.unique(targets)) > 1 and keeps_labels(plain, mirrored, targets)


def _crops(samples: Samples) -> tuple[Pixels, Indices]:
    """Cut out some of each class's objects, from as many photos as there are."""
    found = defaultdict(list)
    for index in range(len(samples)):
        for rank, (target, ignored, *edges) in enumerate(samples.boxes(index).tolist()):
            if not ignored:
                found[int(target)].append((rank, index, edges))

    def crop(index: int, edges: list[float]) -> Pixels:
        left, top, right, bottom = edges
        side = max(2, round(max(right - left, bottom - top)))
        centre = (left + right - 1) / 2, (top + bottom - 1) / 2
        square = cv2.getRectSubPix(samples.pixels([index])[0], (side, side), centre)
        return np.asarray(cv2.resize(square, 2 * (_CROP_SIZE,), interpolation=cv2.INTER_AREA))

    count = max(1, min(_MOST_OBJECTS_OF_A_CLASS, _MOST_OBJECTS // len(found)))
    chosen = [(target, *each[1:]) for target in found for each in sorted(found[target])[:count]]
    crops = [crop(index, edges) for _, index, edges in chosen]
    return np.stack(crops), np.array([target for target, _, _ in chosen])
