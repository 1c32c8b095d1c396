"""Choose a detector's open settings from its photos and their boxes. This loads no framework."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgecnn.data.photos import Photo
from edgecnn.models.registry import MODELS, ModelSpec
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import listed
from edgecnn.settings import DETECTOR_SIZE_STEP, TrainSettings

BACKBONES = [name for name, spec in MODELS.items() if spec.checkpoint]

_SIZES = range(256, 512 + 1, DETECTOR_SIZE_STEP)
# The input is large enough for three quarters of each class's objects to have this many pixels.
_OBJECT_SIDE = 14
_FEWEST_OBJECTS_TO_COUNT = 10
# A mosaic would cut most objects of more than this share of the photo's side.
_LARGE_OBJECT = 0.3
_MOST_ASPECT = 4
# A default run shows the model each photo this often, within these numbers of pictures.
_EPOCHS = 60
_VIEWS = (6_000, 30_000)


def input_defaults(
    spec: ModelSpec, settings: TrainSettings, photos: Sequence[Photo]
) -> dict[str, Any]:
    """Choose the input's shape and size, and the augmentation, from likely training photos."""
    _check(spec, settings)
    left, top, right, bottom = settings.roi or (0, 0, 1, 1)
    aspects = []
    sides = defaultdict(list)  # of each class's objects, as shares of the photo's longer side
    for photo in photos:
        assert photo.size
        width, height = photo.size[0] * (right - left), photo.size[1] * (bottom - top)
        aspects.append(width / height)
        for box in photo.boxes or ():
            area = math.prod(photo.size) * math.prod(np.subtract(box.edges[2:], box.edges[:2]))
            sides[box.label].append(math.sqrt(area) / max(width, height))
    every_side = [side for of_class in sides.values() for side in of_class] or [1.0]
    counted = [each for each in sides.values() if len(each) >= _FEWEST_OBJECTS_TO_COUNT]
    small = min(np.quantile(each, 0.25) for each in counted or [every_side])
    return {
        "size": next((size for size in _SIZES if size * small >= _OBJECT_SIDE), _SIZES[-1]),
        "aspect": float(np.clip(statistics.median_low(aspects), 1 / _MOST_ASPECT, _MOST_ASPECT)),
        "resize": "pad",
        "augment": {
            "mosaic": 0.25 if statistics.median(every_side) > _LARGE_OBJECT else 0.75,
            "zoom_in": 0.3,
            "zoom_out": 0.5,
            "brightness": 0.3,
            "colour": 0.1,
        },
    }


def detector_schedule(settings: TrainSettings, photos: int) -> dict[str, Any]:
    """Choose how long and how fast a detector trains."""
    views = np.clip(_EPOCHS * photos, *_VIEWS) * (1 if settings.pretrained else 2)
    return {
        "epochs": max(2, min(round(views / photos), 5 * _EPOCHS)),
        "batch_size": 8 if photos < 5000 else 16,
        "learning_rate": 8e-3 if settings.pretrained else 4e-3,
        "freeze_depthwise": bool(settings.pretrained),
        "weight_decay": 0.0 if settings.pretrained else 0.05,
        "label_smoothing": 0.0,
    }


def _check(spec: ModelSpec, settings: TrainSettings) -> None:
    if spec.name not in BACKBONES:
        raise InputError(
            f"{spec.name} is only a classifier. For boxes, choose one of {listed(BACKBONES, 9)}."
        )
    if settings.size and (settings.size % DETECTOR_SIZE_STEP or settings.size < 64):
        raise InputError(
            f"A detector needs a --size that is a multiple of {DETECTOR_SIZE_STEP}, from 64."
        )
    if settings.epochs == 0:
        raise InputError("A detector needs --epochs 1 or more. --freeze trains only its head.")
    if settings.resize == "crop":
        raise InputError('resize = "crop" would hide objects from a detector. Use "pad", or a roi.')
    for_classifiers = {
        "head": settings.head == "multi-stage",
        "unlabelled": settings.unlabelled,
        "per_class": settings.per_class,
        "label_smoothing": settings.label_smoothing,
        "augment.mixup": settings.augment and settings.augment.mixup,
    }
    if given := [key for key, value in for_classifiers.items() if value]:
        raise InputError(f"{given[0]} is for classifiers, and these photos have boxes. Drop it.")
