"""Suit to the data the settings that the user left open. Nothing here depends on the machine."""

import contextlib
import math
import statistics
from typing import Any

from edgecnn.data.photos import Dataset
from edgecnn.data.sides import Shares
from edgecnn.models.registry import find_model
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.pictures import UnreadableImageError, open_image
from edgecnn.settings import TrainSettings

_PHOTO_MODEL = "mobilenetv4-small"
_TINY_MODEL = "resnet8"
# Up to this side, in pixels, a picture is tiny.
TINY_SIDE = 64
# How many pictures a default run shows the model, over all its epochs.
_FINE_TUNE_VIEWS = 11_000
_SCRATCH_VIEWS = 600_000


def choose_model(settings: TrainSettings, dataset: Dataset) -> TrainSettings:
    """Fill in the model, its size and whether it starts pretrained."""
    given = settings.given()
    side = typical_side(dataset, settings)
    tiny = side <= TINY_SIDE and not given.get("pretrained") and not settings.weights
    spec = find_model(given.get("model", _TINY_MODEL if tiny else _PHOTO_MODEL))
    pretrained = given.get("pretrained", bool(spec.checkpoint or settings.weights))
    if settings.weights and not pretrained:
        raise InputError("--weights and --no-pretrained contradict each other. Drop one.")
    if pretrained and not (spec.checkpoint or settings.weights):
        raise InputError(
            f"{spec.name} has no pretrained weights. Pass --weights FILE or --no-pretrained, "
            "or choose a model that `edgecnn models` lists with weights."
        )
    size = spec.size
    if spec.name == _TINY_MODEL and side <= TINY_SIDE:
        size = max(16, 4 * math.ceil(side / 4))
    chosen = settings.over({"model": spec.name, "size": size, "pretrained": pretrained})
    if chosen.size < spec.min_size:
        raise InputError(f"{spec.name} needs a --size of at least {spec.min_size} pixels.")
    if chosen.epochs == 0 and not pretrained:
        raise InputError("With 0 epochs this model would learn nothing. Give --epochs 1 or more.")
    return chosen


def choose_teacher(largest_size: int) -> dict[str, Any]:
    return {"model": _PHOTO_MODEL, "size": largest_size}


def choose_schedule(settings: TrainSettings, training_photos: int) -> TrainSettings:
    schedule: dict[str, Any]
    if settings.pretrained:
        schedule = {
            "epochs": _clamp(round(_FINE_TUNE_VIEWS / training_photos), 2, 10),
            "batch_size": 16,
            "learning_rate": 4e-3,
            "unfreeze": 0.65,
        }
        if settings.width < 1:  # every layer has lost something, and must move far to win it back
            schedule |= {"epochs": 2 * schedule["epochs"], "learning_rate": 1.2e-2, "unfreeze": 1.0}
        elif settings.teacher or settings.depth < 1:
            schedule["epochs"] += schedule["epochs"] // 2
    else:
        batch_size = 128 if training_photos > 20_000 else 32 if training_photos > 500 else 16
        steps = max(1, training_photos // batch_size)
        # BatchNorm's statistics and the weights both need a few hundred steps, whatever the data.
        fewest = max(5, math.ceil(300 / steps))
        schedule = {
            "epochs": max(fewest, min(round(_SCRATCH_VIEWS / training_photos), 20)),
            "batch_size": batch_size,
            "learning_rate": 5e-3,
            "weight_decay": 0.05,
        }
    if settings.optimizer == "sgd":
        schedule |= {"learning_rate": 20 * schedule["learning_rate"], "weight_decay": 0.0}
    return settings.over(schedule)


def typical_side(dataset: Dataset, settings: TrainSettings) -> float:
    """The median longer side, from the headers of a sample of training photos."""
    sides = []
    for photo in dataset.photos:
        side = Shares(settings.val_fraction, settings.test_fraction).side_of(photo.sha256)
        if photo.split in ("val", "test") or side != "train":
            continue
        with contextlib.suppress(UnreadableImageError), open_image(photo.path) as image:
            sides.append(max(image.size))
        if len(sides) == 101:
            break
    return statistics.median(sides) if sides else 0


def _clamp(value: int, lowest: int, highest: int) -> int:
    return max(lowest, min(value, highest))
