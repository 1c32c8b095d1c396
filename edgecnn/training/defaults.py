"""Suit to the data the settings that the user left open. Nothing here depends on the machine."""

import contextlib
import math
import statistics
from typing import Any

from edgecnn.data.photos import Dataset
from edgecnn.data.split.stratify import SplitFractions
from edgecnn.models.registry import MODELS, SIZE_BASE, ModelSpec, find_model
from edgecnn.runs.folder import Run
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.pictures import UnreadableImageError, open_image
from edgecnn.settings import TrainSettings
from edgecnn.text import listed

_PHOTO_MODEL = "mobilenetv4-small"
_TINY_MODEL = "resnet8"
# Up to this side, in pixels, a picture is tiny.
TINY_PHOTO_SIZE = 64
# How many pictures a default run shows the model, over all its epochs.
_FINE_TUNE_VIEWS = 11_000
_SCRATCH_VIEWS = 600_000
_PRETRAINING_VIEWS = 2_500_000
# Two views must have little in common but their subject.
_PRETRAINING_CHANGES = {
    "shift": 0.2, "zoom_in": 0.5, "zoom_out": 0.0,
    "flip": True, "brightness": 0.4, "colour": 0.4, "grey": 0.2,
}  # fmt: skip


def choose_model(settings: TrainSettings, dataset: Dataset) -> TrainSettings:
    """Fill in the model, its size and whether it starts pretrained."""
    given = settings.given()
    side = typical_photo_size(dataset, settings)
    tiny = side <= TINY_PHOTO_SIZE and not given.get("pretrained") and not settings.weights
    spec = find_model(given.get("model", _TINY_MODEL if tiny else _PHOTO_MODEL))
    pretrained = starts_pretrained(settings, spec.name, has_weights=bool(spec.checkpoint))
    size = max(spec.min_size, round(spec.size * SIZE_BASE**settings.scaling))
    if spec.name == _TINY_MODEL and side <= TINY_PHOTO_SIZE:
        size = max(16, 4 * math.ceil(side / 4))
    chosen = settings.over({"model": spec.name, "size": size, "pretrained": pretrained})
    _check_architecture(spec, chosen)
    if chosen.freeze and given.get("epochs"):
        raise InputError("With --freeze the head is fitted at once, without epochs. Drop --epochs.")
    if chosen.epochs == 0 and not chosen.transfers:
        raise InputError("With 0 epochs this model would learn nothing. Give --epochs 1 or more.")
    return chosen.over({"epochs": 0}) if chosen.freeze else chosen


def starts_pretrained(settings: TrainSettings, model: str, *, has_weights: bool) -> bool:
    has_weights = has_weights or bool(settings.weights)
    pretrained: bool = settings.given().get("pretrained", has_weights)
    if settings.weights and not pretrained:
        raise InputError("--weights and --no-pretrained contradict each other. Drop one.")
    if pretrained and not has_weights:
        raise InputError(
            f"{model} has no pretrained weights. Pass --weights FILE or --no-pretrained, "
            "or choose a model that `edgecnn models` lists with weights."
        )
    return pretrained


def choose_encoder(settings: TrainSettings, dataset: Dataset) -> TrainSettings:
    """For pretraining, which starts from random weights."""
    given = settings.given()
    for key in ("pretrained", "weights", "teacher", "freeze", "per_class"):
        if given.get(key):
            raise InputError(f"Pretraining starts afresh and learns no classes. Drop {key}.")
    chosen = choose_model(settings.over({"pretrained": False}), dataset)
    if find_model(chosen.model).attention:
        raise InputError(f"pretrain takes convolutional models, and {chosen.model} is not one.")
    return chosen


def choose_pretraining(settings: TrainSettings, photos: int) -> TrainSettings:
    batch_size = settings.given().get("batch_size", 64 if photos > 2000 else 16)
    fewest = math.ceil(300 / max(1, photos // batch_size))
    epochs = max(fewest, min(round(_PRETRAINING_VIEWS / settings.views / photos), 100))
    schedule = {"epochs": epochs, "batch_size": batch_size, "augment": _PRETRAINING_CHANGES}
    return choose_schedule(settings.over(schedule), photos)


def _check_architecture(spec: ModelSpec, settings: TrainSettings) -> None:
    if settings.size < spec.min_size:
        raise InputError(f"{spec.name} needs a --size of at least {spec.min_size} pixels.")
    if settings.size % spec.size_step:
        raise InputError(f"{spec.name} needs a --size that is a multiple of {spec.size_step}.")
    for option in settings.architecture.keys() - {*spec.options}:
        takers = [other.name for other in MODELS.values() if option in other.options]
        raise InputError(f"{spec.name} has no {option} to set. It is for {listed(takers)}.")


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
        if settings.start_run and Run(settings.start_run).record().kind == "encoder":
            # It has never seen a class, so it has further to go than ImageNet's weights have.
            schedule |= {"epochs": 3 * schedule["epochs"], "learning_rate": 1.2e-2, "unfreeze": 1.0}
        elif settings.width < 1 and not settings.start_run:
            # Every layer has lost something, and must move far to win it back.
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
            "learning_rate": find_model(settings.model).learning_rate,
            "weight_decay": 0.05,
        }
    if settings.optimizer == "sgd":
        schedule |= {"learning_rate": 20 * schedule["learning_rate"], "weight_decay": 0.0}
    return settings.over(schedule)


def typical_photo_size(dataset: Dataset, settings: TrainSettings) -> float:
    """The median longer side, from the headers of a sample of training photos."""
    sides = []
    for photo in dataset.photos:
        side = SplitFractions(settings.val_fraction, settings.test_fraction).split_by_hash(
            photo.sha256
        )
        if photo.split in ("val", "test") or side != "train":
            continue
        with contextlib.suppress(UnreadableImageError), open_image(photo.path) as image:
            sides.append(max(image.size))
        if len(sides) == 101:
            break
    return statistics.median(sides) if sides else 0


def _clamp(value: int, lowest: int, highest: int) -> int:
    return max(lowest, min(value, highest))
