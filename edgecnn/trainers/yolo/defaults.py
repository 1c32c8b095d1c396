"""Suit a YOLO model's settings to the data, and refuse those that Ultralytics has no use for."""

from operator import attrgetter
from typing import Any

from edgecnn.models.yolo import YOLO_MODELS, YoloSpec
from edgecnn.runtime.card import CLASSIFICATION, DETECTION
from edgecnn.runtime.errors import InputError
from edgecnn.settings import ARCHITECTURE, ResolvedTraining, TrainSettings
from edgecnn.training.defaults import starts_pretrained

_STRIDE = 32
# How many pictures a default run shows the model, by task and by whether it starts pretrained.
_VIEWS = {
    (CLASSIFICATION, True): 20_000,
    (CLASSIFICATION, False): 100_000,
    (DETECTION, True): 8_000,
    (DETECTION, False): 15_000,
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    CLASSIFICATION: {},
    DETECTION: {
        "resize": "pad",
        "balance": False,
        "label_smoothing": 0.0,
        "augment": {"shift": 0.1, "zoom_in": 0.5, "zoom_out": 0.5, "brightness": 0.4},
    },
}
_FOR_KERAS = (*ARCHITECTURE, "depth", "width", "teacher", "tensorboard")
_UNUSED = {
    CLASSIFICATION: _FOR_KERAS,
    DETECTION: (*_FOR_KERAS, "per_class", "label_smoothing", "augment.grey", "augment.cutout"),
}


def choose_yolo(spec: YoloSpec, settings: TrainSettings) -> TrainSettings:
    pretrained = starts_pretrained(settings, spec.name, has_weights=bool(spec.checkpoint))
    if (file := settings.weights) and not (
        file.is_dir() or (file.is_file() and file.suffix == ".pt")
    ):
        problem = "is not a .pt file" if file.exists() else "does not exist"
        raise InputError(f"{file} {problem}. Give --weights a run, or Ultralytics' checkpoint.")
    own = {"model": spec.name, "size": spec.size, "pretrained": pretrained}
    chosen = settings.over(_DEFAULTS[spec.task] | own)
    _refuse_unused(spec, chosen)
    return chosen


def choose_yolo_schedule(settings: TrainSettings, training_photos: int) -> ResolvedTraining:
    assert settings.model
    spec = YOLO_MODELS[settings.model]
    schedule = {
        "epochs": max(
            10, min(round(_VIEWS[spec.task, bool(settings.pretrained)] / training_photos), 100)
        ),
        "batch_size": 8 if training_photos < 500 else 16,
        "learning_rate": (1e-3 if settings.pretrained else 2e-3)
        if settings.optimizer == "adamw"
        else 1e-2,
        "weight_decay": 5e-4,
    }
    return settings.resolve(schedule)


def _refuse_unused(spec: YoloSpec, settings: TrainSettings) -> None:
    plain = TrainSettings().over(_DEFAULTS[spec.task])
    for key in _UNUSED[spec.task]:
        if attrgetter(key)(settings) != attrgetter(key)(plain):
            raise InputError(f"{spec.name} is trained by Ultralytics, without {key}. Drop it.")
    if settings.schedule not in ("cosine", "constant"):
        raise InputError(
            f'{spec.name} has no {settings.schedule} schedule. Use "cosine" or "constant".'
        )
    assert settings.size
    if settings.size % _STRIDE or settings.size < 2 * _STRIDE:
        raise InputError(f"{spec.name} needs a --size that is a multiple of {_STRIDE}, from 64.")
    if settings.epochs == 0:
        raise InputError(f"{spec.name} needs --epochs 1 or more. --freeze trains only its head.")
    if spec.task == DETECTION and settings.resize == "crop":
        raise InputError('resize = "crop" would hide objects from a detector. Use "pad", or a roi.')
