"""Choose a YOLO model's open settings, and refuse those that Ultralytics has no use for."""

from operator import attrgetter
from typing import Any

from edgecnn.models.yolo import YoloSpec
from edgecnn.runtime.card import CLASSIFICATION, DETECTION
from edgecnn.runtime.errors import InputError
from edgecnn.settings import ARCHITECTURE, ResolvedTraining, TrainSettings
from edgecnn.training.defaults import starts_pretrained

_STRIDE = 32
# How many images a default run shows the model, by task and by whether it starts pretrained.
_VIEWS = {
    (CLASSIFICATION, True): 20_000,
    (CLASSIFICATION, False): 100_000,
    (DETECTION, True): 8_000,
    (DETECTION, False): 15_000,
}
_TASK_DEFAULTS: dict[str, dict[str, Any]] = {
    CLASSIFICATION: {},
    DETECTION: {
        "resize": "pad",
        "balance": False,
        "label_smoothing": 0.0,
        "augment": {"shift": 0.1, "zoom_in": 0.5, "zoom_out": 0.5, "brightness": 0.4},
    },
}
_KERAS_ONLY = (
    *ARCHITECTURE, "depth", "width", "head", "teacher", "unlabelled", "freeze_depthwise",
    "tensorboard", "aspect", "augment.mixup", "augment.mosaic",
)  # fmt: skip
_UNSUPPORTED = {
    CLASSIFICATION: _KERAS_ONLY,
    DETECTION: (
        *_KERAS_ONLY, "per_class", "label_smoothing", "augment.grey", "augment.cutout",
        "augment.crop", "augment.flip_vertical",
    ),
}  # fmt: skip


def choose_yolo(spec: YoloSpec, settings: TrainSettings) -> TrainSettings:
    """Fill in the input size, the task's defaults and whether the model starts pretrained."""
    pretrained = starts_pretrained(settings, spec.name, has_weights=bool(spec.checkpoint))
    weights = settings.weights
    if weights and not (weights.is_dir() or (weights.is_file() and weights.suffix == ".pt")):
        problem = "is not a .pt file" if weights.exists() else "does not exist"
        raise InputError(f"{weights} {problem}. Give --weights a run, or Ultralytics' checkpoint.")
    size = settings.size or spec.size
    model_defaults = {"model": spec.name, "size": size, "pretrained": pretrained}
    chosen = settings.over(_TASK_DEFAULTS[spec.task] | model_defaults)
    _refuse_unsupported(spec, chosen, size)
    return chosen


def choose_yolo_schedule(
    spec: YoloSpec, settings: TrainSettings, training_photos: int
) -> ResolvedTraining:
    """Resolve the epochs, batch size and optimizer settings for the result of `choose_yolo`."""
    views = _VIEWS[spec.task, bool(settings.pretrained)]
    adamw_rate = 1e-3 if settings.pretrained else 2e-3
    schedule = {
        "epochs": max(10, min(round(views / training_photos), 100)),
        "batch_size": 8 if training_photos < 500 else 16,
        "learning_rate": adamw_rate if settings.optimizer == "adamw" else 1e-2,
        "weight_decay": 5e-4,
    }
    return settings.resolve(schedule)


def _refuse_unsupported(spec: YoloSpec, settings: TrainSettings, size: int) -> None:
    defaults = TrainSettings().over(_TASK_DEFAULTS[spec.task])
    # A run's stored settings say "mean" and False, where a user's would leave these open.
    unset = {"augment": {}, "head": "mean", "freeze_depthwise": False}
    for key in _UNSUPPORTED[spec.task]:
        if attrgetter(key)(settings.over(unset)) != attrgetter(key)(defaults.over(unset)):
            raise InputError(f"{spec.name} is trained by Ultralytics, without {key}. Drop it.")
    if settings.schedule not in ("cosine", "constant"):
        raise InputError(
            f'{spec.name} has no {settings.schedule} schedule. Use "cosine" or "constant".'
        )
    if size % _STRIDE or size < 2 * _STRIDE:
        raise InputError(f"{spec.name} needs a --size that is a multiple of {_STRIDE}, from 64.")
    if settings.epochs == 0:
        raise InputError(f"{spec.name} needs --epochs 1 or more. --freeze trains only its head.")
    if spec.task == DETECTION and settings.resize == "crop":
        raise InputError('resize = "crop" would hide objects from a detector. Use "pad", or a roi.')
