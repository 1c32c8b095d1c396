"""Choose, from the data, the settings that the user left open for a Keras model.

The model and its input size come first, because the photos are decoded at that size. The schedule
follows, once the number of training photos is known. Nothing here depends on the machine.
"""

import contextlib
import math
import statistics
from collections.abc import Iterable
from typing import Any

from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.split.stratify import SplitFractions
from edgecnn.models.registry import MODELS, SIZE_BASE, ModelSpec, find_model
from edgecnn.runs.folder import Run
from edgecnn.runtime.card import DETECTION
from edgecnn.runtime.decoding import UnreadableImageError, open_image
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import listed
from edgecnn.settings import PLACEHOLDERS, Augmentation, ResolvedTraining, TrainSettings
from edgecnn.training.detection.defaults import detector_schedule, input_defaults

# A photo is tiny if its longer edge has at most this many pixels.
TINY_PHOTO_SIZE = 64

_PHOTO_MODEL = "mobilenetv4-small"
_TINY_MODEL = "resnet8"
_PHOTOS_TO_MEASURE = 101
# How many images a default run shows the model, over all its epochs.
_SCRATCH_VIEWS = 600_000
_PRETRAINING_VIEWS = 2_500_000
# The same for fine-tuning, and the most epochs that it takes.
_SHORT_FINE_TUNING = (11_000, 10)
_LONG_FINE_TUNING = (26_000, 30)
_TEACHER_SIZE = 224
# BatchNorm's statistics and the weights both need a few hundred steps, whatever the data.
_FEWEST_STEPS = 300
# Two views of a photo must have little in common but their subject.
_PRETRAINING_AUGMENTATION = {
    "shift": 0.2, "zoom_in": 0.5, "zoom_out": 0.0,
    "flip": True, "brightness": 0.4, "colour": 0.4, "grey": 0.2,
}  # fmt: skip


def choose_model(settings: TrainSettings, dataset: Dataset) -> TrainSettings:
    """Fill in the model, its input size and whether it starts pretrained, and check them."""
    photo_size = typical_photo_size(dataset, settings)
    detects = dataset.task == DETECTION
    photos_are_tiny = photo_size <= TINY_PHOTO_SIZE and not detects
    wants_weights = settings.pretrained or settings.weights
    default_model = _TINY_MODEL if photos_are_tiny and not wants_weights else _PHOTO_MODEL
    spec = find_model(default_model if settings.model is None else settings.model)
    pretrained = starts_pretrained(settings, spec.name, has_weights=bool(spec.checkpoint))
    if detects:
        settings = settings.over(
            input_defaults(spec, settings, _likely_training(dataset, settings))
        )
    elif settings.aspect or (settings.augment and settings.augment.mosaic):
        raise InputError("aspect and augment.mosaic are for detectors. Drop them.")
    if settings.size is not None:
        size = settings.size
    elif spec.name == _TINY_MODEL and photos_are_tiny:
        size = max(16, 4 * math.ceil(photo_size / 4))
    else:
        size = max(spec.min_size, round(spec.size * SIZE_BASE**settings.scaling))
    _check_architecture(spec, size, settings)
    is_probe = settings.freeze and not detects
    if is_probe and settings.epochs:
        raise InputError("With --freeze the head is fitted at once, without epochs. Drop --epochs.")
    if settings.epochs == 0 and not (pretrained or settings.freeze):
        raise InputError("With 0 epochs this model would learn nothing. Give --epochs 1 or more.")
    chosen = settings.over({"model": spec.name, "size": size, "pretrained": pretrained})
    return chosen.over({"epochs": 0}) if is_probe else chosen


def starts_pretrained(settings: TrainSettings, model: str, *, has_weights: bool) -> bool:
    """Decide whether a model starts from trained weights. By default it does if it has any."""
    has_weights = has_weights or bool(settings.weights)
    pretrained = has_weights if settings.pretrained is None else settings.pretrained
    if settings.weights and not pretrained:
        raise InputError("--weights and --no-pretrained contradict each other. Drop one.")
    if pretrained and not has_weights:
        raise InputError(
            f"{model} has no pretrained weights. Pass --weights FILE or --no-pretrained, "
            "or choose a model that `edgecnn models` lists with weights."
        )
    return pretrained


def choose_schedule(settings: TrainSettings, training_photos: int) -> ResolvedTraining:
    """Resolve the epochs, batch size and optimizer settings for a model that has been chosen."""
    assert settings.model
    if settings.aspect:  # only a detector has one
        schedule = detector_schedule(settings, training_photos)
    elif settings.pretrained:
        schedule = _fine_tuning_schedule(settings, training_photos)
    else:
        schedule = _scratch_schedule(find_model(settings.model), training_photos)
    if settings.optimizer == "sgd":
        schedule |= {"learning_rate": 20 * schedule["learning_rate"], "weight_decay": 0.0}
    return settings.resolve(schedule)


def choose_encoder(settings: TrainSettings, dataset: Dataset) -> TrainSettings:
    """Fill in the model and its input size for pretraining, which starts from random weights."""
    for key in ("pretrained", "weights", "teacher", "unlabelled", "freeze", "per_class", "head"):
        if getattr(settings, key):
            raise InputError(f"Pretraining starts afresh and learns no classes. Drop {key}.")
    if settings.augment and settings.augment.mixup:
        raise InputError("Pretraining compares views of one photo, and cannot use augment.mixup.")
    chosen = choose_model(settings.over({"pretrained": False}), dataset)
    assert chosen.model
    if find_model(chosen.model).attention:
        raise InputError(f"pretrain takes convolutional models, and {chosen.model} is not one.")
    return chosen


def choose_pretraining(settings: TrainSettings, photos: int) -> ResolvedTraining:
    """Resolve the schedule and the augmentation for self-supervised pretraining."""
    batch_size = settings.batch_size or (64 if photos > 2000 else 16)
    epochs = _clamp(
        round(_PRETRAINING_VIEWS / settings.views / photos), _fewest_epochs(photos, batch_size), 100
    )
    schedule = {"epochs": epochs, "batch_size": batch_size, "augment": _PRETRAINING_AUGMENTATION}
    return choose_schedule(settings.over(schedule), photos)


def needs_all_layers(settings: TrainSettings) -> bool:
    """Say whether every layer must be fine-tuned, whatever the photos are like.

    An encoder has never seen a class, a pruned network has lost channels everywhere, and a student
    has to give its teacher's features from another input.
    """
    return _starts_from_encoder(settings) or _is_pruned(settings) or bool(settings.teacher)


def choose_teacher(largest_size: int) -> dict[str, Any]:
    """Return the model and input size of the teacher that a budget search trains."""
    return {"model": _PHOTO_MODEL, "size": min(largest_size, _TEACHER_SIZE)}


def pool_probe_settings(settings: TrainSettings) -> ResolvedTraining:
    """Return the settings of the linear probe that tries a pool's pseudo-labels.

    It is on the model's own backbone, or on the default one for a model that has no weights yet.
    """
    if not settings.pretrained:
        settings = TrainSettings(**choose_teacher(_TEACHER_SIZE))
    return settings.resolve(PLACEHOLDERS)


def typical_photo_size(dataset: Dataset, settings: TrainSettings) -> float:
    """Return the `median_photo_size` of photos that are likely to be training photos."""
    return median_photo_size(_likely_training(dataset, settings))


def _likely_training(dataset: Dataset, settings: TrainSettings) -> list[Photo]:
    fractions = SplitFractions(settings.val_fraction, settings.test_fraction)
    allowed = [photo for photo in dataset.photos if photo.split not in ("val", "test")]
    likely = [photo for photo in allowed if fractions.split_by_hash(photo.sha256) == "train"]
    # The first few files of a folder that is named by hashes have none of the likely ones.
    return likely or allowed


def median_photo_size(photos: Iterable[Photo]) -> float:
    """Return the median longer edge, in pixels, from the headers of the first hundred photos."""
    longer_edges = []
    for photo in photos:
        with contextlib.suppress(UnreadableImageError), open_image(photo.path) as image:
            longer_edges.append(max(image.size))
        if len(longer_edges) == _PHOTOS_TO_MEASURE:
            break
    return statistics.median(longer_edges) if longer_edges else 0


def _check_architecture(spec: ModelSpec, size: int, settings: TrainSettings) -> None:
    if size < spec.min_size:
        raise InputError(f"{spec.name} needs a --size of at least {spec.min_size} pixels.")
    if size % spec.size_step:
        raise InputError(f"{spec.name} needs a --size that is a multiple of {spec.size_step}.")
    if settings.head == "multi-stage" and spec.attention:
        raise InputError(f"The multi-stage head is for convolutional models, and not {spec.name}.")
    for option in settings.architecture.keys() - {*spec.options}:
        models = [other.name for other in MODELS.values() if option in other.options]
        raise InputError(f"{spec.name} has no {option} to set. It is for {listed(models)}.")


def _fine_tuning_schedule(settings: TrainSettings, photos: int) -> dict[str, Any]:
    def epochs(views: int, most: int) -> int:
        return _clamp(round(views / photos), 2, most)

    if _starts_from_encoder(settings):
        # An encoder has never seen a class, so it has further to go than ImageNet's weights have.
        return {
            "epochs": 3 * epochs(*_SHORT_FINE_TUNING),
            "batch_size": 16,
            "learning_rate": 1.2e-2,
        }
    augment = settings.augment or Augmentation()
    # Without these the photos are soon learned by heart, and more epochs only overfit.
    is_varied = bool(settings.teacher) or augment.flip or augment.flip_vertical or augment.crop < 1
    schedule = {
        "epochs": epochs(*(_LONG_FINE_TUNING if is_varied else _SHORT_FINE_TUNING)),
        "batch_size": 32 if photos > 500 else 16,
    }
    if _is_pruned(settings):  # every layer must move far to recover
        return schedule | {"epochs": 2 * schedule["epochs"], "learning_rate": 1.2e-2}
    return schedule | {"learning_rate": 4e-3, "freeze_depthwise": True}


def _starts_from_encoder(settings: TrainSettings) -> bool:
    return bool(settings.start_run and Run(settings.start_run).record().kind == "encoder")


def _is_pruned(settings: TrainSettings) -> bool:
    return settings.width < 1 and not settings.start_run


def _scratch_schedule(spec: ModelSpec, photos: int) -> dict[str, Any]:
    batch_size = 128 if photos > 20_000 else 32 if photos > 500 else 16
    fewest_epochs = max(5, _fewest_epochs(photos, batch_size))
    return {
        "epochs": _clamp(round(_SCRATCH_VIEWS / photos), fewest_epochs, 20),
        "batch_size": batch_size,
        "learning_rate": spec.learning_rate,
        "weight_decay": 0.05,
    }


def _fewest_epochs(photos: int, batch_size: int) -> int:
    return math.ceil(_FEWEST_STEPS / max(1, photos // batch_size))


def _clamp(value: int, lowest: int, highest: int) -> int:
    """Where the two limits conflict, `lowest` wins."""
    return max(lowest, min(value, highest))
