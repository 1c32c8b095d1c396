"""The settings of training, export and sweeps. Their field names are the keys of a recipe."""

import math
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    field_validator,
    model_validator,
)

from edgecnn.runtime.card import Preprocessing

Method = Literal["plain", "refine", "qat", "swap"]
# The stages of the int8 repair ladder, cheapest first.
METHODS: dict[Method, str] = {
    "plain": "plain calibration",
    "refine": "better rounding, without training",
    "qat": "quantization-aware fine-tuning",
    "swap": "replaced activations, then fine-tuning",
}

# What the last layer reads: the backbone's own averaged features, or several stages' maxima too.
Head = Literal["mean", "multi-stage"]

# Settings that only some models take.
ARCHITECTURE = ("activation", "dropout", "scaling", "shake_shake")

# Settings that name a file or a folder, which may be elsewhere on another day or machine.
PATH_SETTINGS = ("weights", "teacher", "unlabelled")

MOST_TRIALS = 2000

# Both sides of a detector's input are multiples of its backbone's coarsest stride.
DETECTOR_SIZE_STEP = 32

_TARGET_PRECISION = 0.95

LoosePath = Annotated[Path, Field(strict=False)]
_Fraction = Annotated[float, Field(ge=0, le=1)]
_Region = Annotated[tuple[_Fraction, _Fraction, _Fraction, _Fraction], Field(strict=False)]
_Size = Annotated[int, Field(ge=8, le=1024)]
_BatchSize = Annotated[int, Field(ge=2)]
_Smoothing = Annotated[float, Field(ge=0, lt=1)]
_Resize = Literal["stretch", "pad", "crop"]
_DEFAULT_RESIZE: _Resize = "stretch"


class SettingsTable(BaseModel):
    """A frozen table of settings that refuses unknown keys and values of the wrong type."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    def given(self) -> dict[str, Any]:
        """Return the values that were set, as opposed to defaults."""
        return self.model_dump(exclude_unset=True)

    def over(self, defaults: Mapping[str, Any]) -> Self:
        """Return these settings, with `defaults` for the values that were not set."""
        return self.model_validate(merged(defaults, self.given()))


class Augmentation(SettingsTable):
    """Random changes to the training photos.

    The defaults cannot change a label: nothing is mirrored, rotated or recoloured. Where the user
    sets none of this, fine-tuning turns on more, as far as the validation photos allow. Detectors
    and pretraining use stronger values for the fields that are not set.
    """

    shift: float = Field(default=0.05, ge=0, le=0.25)  # as a fraction of the photo's width
    zoom_in: float = Field(default=0.0, ge=0, le=0.5)
    zoom_out: float = Field(default=0.15, ge=0, le=0.5)
    rotate: float = Field(default=0.0, ge=0, le=180)  # degrees
    brightness: float = Field(default=0.0, ge=0, le=1)
    flip: bool = False  # left to right
    flip_vertical: bool = False
    crop: float = Field(default=1.0, ge=0.05, le=1)  # the least of the area that a crop keeps
    mixup: _Fraction = 0.0  # the share of photos that are blended with another
    mosaic: _Fraction = 0.0  # the share of a detector's pictures that join parts of four photos
    colour: float = Field(default=0.0, ge=0, le=1)  # contrast, saturation and hue
    grey: _Fraction = 0.0  # the share of photos that lose their colour
    cutout: _Fraction = 0.0  # the width of a grey square, as a fraction of the photo's


class TrainSettings(SettingsTable):
    """The training settings that a user asks for.

    A setting whose default depends on the data or the model is None here. It is chosen when the
    run starts, and the run's `ResolvedTraining` holds the value that was used.
    """

    model: str | None = None
    size: _Size | None = None  # the input's longer side
    aspect: float | None = Field(default=None, ge=0.1, le=10)  # a detector's width over its height
    resize: _Resize | None = None
    roi: _Region | None = None
    pretrained: bool | None = None
    weights: LoosePath | None = None
    freeze: bool = False
    activation: Literal["relu", "leaky_relu", "elu"] = "relu"
    dropout: float | None = Field(default=None, ge=0, lt=1)
    scaling: float = Field(default=0.0, ge=-10, le=7)
    shake_shake: bool = False
    depth: float = Field(default=1.0, gt=0, le=1)
    width: float = Field(default=1.0, gt=0, le=1)
    head: Head | None = None
    teacher: LoosePath | None = None
    unlabelled: LoosePath | None = None
    unfreeze: _Fraction | None = None
    freeze_depthwise: bool | None = None
    epochs: NonNegativeInt | None = None
    batch_size: _BatchSize | None = None
    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"
    learning_rate: PositiveFloat | None = None
    schedule: Literal["cosine", "constant", "step", "plateau"] = "cosine"
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: NonNegativeFloat | None = None
    label_smoothing: _Smoothing | None = None
    balance: bool | None = None
    precision: Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"] = "auto"
    val_fraction: float = Field(default=0.15, gt=0, lt=0.5)
    test_fraction: float = Field(default=0.15, gt=0, lt=0.5)
    per_class: int | None = Field(default=None, ge=1)  # training photos, at most
    group_by: str | None = None
    split_from: str | None = None  # a run, or "none"
    near_copies: bool = True  # whether to look for near-duplicates
    seed: int = Field(default=0, ge=0, lt=2**32)
    views: int = Field(default=4, ge=2, le=16)  # of each photo, in pretraining
    tensorboard: bool = False
    augment: Augmentation | None = None

    @field_validator("roi")
    @classmethod
    def _has_area(cls, roi: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if roi and (roi[0] >= roi[2] or roi[1] >= roi[3]):
            raise ValueError("it must be [left, top, right, bottom], and enclose some area")
        return roi

    @property
    def architecture(self) -> dict[str, Any]:
        """The options for the model's builder that differ from their defaults."""
        return self.model_dump(include=set(ARCHITECTURE), exclude_defaults=True)

    @property
    def start_run(self) -> Path | None:
        """The run whose weights training starts from, if `weights` names a run and not a file."""
        return self.weights if self.weights and self.weights.is_dir() else None

    @property
    def preprocessing(self) -> Preprocessing:
        """How a photo becomes the model's input. The size must have been chosen."""
        if self.size is None:
            raise ValueError("There is no preprocessing until a size has been chosen.")
        resize = self.resize or _DEFAULT_RESIZE
        return Preprocessing(
            *input_sides(self.size, self.aspect),
            resize,
            self.roi,
            colour_managed=True,
            block_means=True,
            block_samples=4,  # fewer lose accuracy and thin lines, as docs/results.md shows
        )

    def resolve(self, defaults: Mapping[str, Any]) -> "ResolvedTraining":
        """Return the final settings, with `defaults` for the values that are still open."""
        return ResolvedTraining.model_validate(merged(defaults, self.given()))


class ResolvedTraining(TrainSettings):
    """The settings that a run is trained with, and that its run.json stores. None is left open.

    They are valid `TrainSettings` too, so one run's settings can be given to another.
    """

    model: str
    size: _Size
    resize: _Resize = _DEFAULT_RESIZE
    pretrained: bool
    head: Head = "mean"
    unfreeze: _Fraction = 1.0
    freeze_depthwise: bool = False
    epochs: NonNegativeInt
    batch_size: _BatchSize
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0.0
    label_smoothing: _Smoothing = 0.1
    balance: bool = True
    augment: Augmentation = Augmentation()

    @property
    def transfers(self) -> bool:
        """Whether training starts with a linear probe on the frozen backbone."""
        return self.pretrained or self.freeze


# What fills the required settings where they play no part: in the run.json of an imported model or
# of a search that has no winner yet, and for code that needs only an optimizer or a linear probe.
PLACEHOLDERS: Mapping[str, Any] = {
    "model": "mobilenetv2",
    "size": 160,
    "pretrained": True,
    "epochs": 10,
    "batch_size": 32,
    "learning_rate": 3e-3,
}


class ExportSettings(SettingsTable):
    """Which files `export` writes, how it compresses them, and how much accuracy they may lose."""

    int8: bool = True
    float16: bool = False
    onnx: bool = False
    mcu: bool = False
    method: Literal["auto", Method] = "auto"
    max_drop: float = Field(default=1.0, ge=0, le=100)  # percentage points
    prune: float = Field(default=0.0, ge=0, lt=1)
    sparsity: float = Field(default=0.0, ge=0, lt=1)
    clusters: int | None = Field(default=None, ge=4, le=128)
    effort: float = Field(default=1.0, gt=0, le=1000)  # scales every fine-tuning budget
    calibration_photos: int = Field(default=200, ge=1)
    target_precision: float = Field(default=_TARGET_PRECISION, ge=0, lt=1)
    target_recall: dict[str, Annotated[float, Field(gt=0, lt=1)]] = {}  # by class
    accept_unfamiliar: bool = False
    # A search's size budget. The check for unfamiliar photos gives way to it.
    max_bytes: int | None = Field(default=None, ge=1)

    @property
    def precision_when_sure(self) -> float:
        """With a target recall the label is the decision, and no score is too low for it."""
        return 0.0 if self.target_recall else self.target_precision

    @property
    def recipe_name(self) -> str:
        """A name such as "prune0.5-int8". Exports with different names are all kept."""
        amounts = {"prune": self.prune, "sparsity": self.sparsity, "clusters": self.clusters}
        words = [f"{name}{amount:g}" for name, amount in amounts.items() if amount]
        formats = [name for name in ("float16", "int8", "onnx", "mcu") if getattr(self, name)]
        words += formats or ["float"]
        if self.int8 and self.method != "auto":
            words.append(self.method)
        # So that a lax export never overwrites a strict one.
        if self.target_precision != _TARGET_PRECISION:
            words.append(f"precision{self.target_precision:g}")
        if self.target_recall:  # a class's name may not suit a folder's
            digest = zlib.crc32(ascii(self.target_recall).encode()) % 2**16
            recalls = "-".join(f"{recall:g}" for recall in list(self.target_recall.values())[:4])
            words.append(f"recall{recalls}-{digest:04x}")
        if self.accept_unfamiliar:
            words.append("accepting")
        limits = {"drop": self.max_drop, "effort": self.effort}
        words += [f"{name}{value:g}" for name, value in limits.items() if value != 1]
        return "-".join(words)

    @model_validator(mode="after")
    def _has_a_file_to_change(self) -> Self:
        if (self.prune or self.sparsity or self.clusters) and not (self.int8 or self.float16):
            raise ValueError("the float file stays as it was trained, so add int8 or float16")
        if (self.onnx or self.mcu) and not self.int8:
            raise ValueError("onnx and mcu go with the int8 file, so add int8")
        if self.target_recall and self.target_precision != _TARGET_PRECISION:
            raise ValueError(
                "with target_recall every label is a decision, and none is unsure for its score, "
                "so drop target_precision"
            )
        return self


class SweepSettings(SettingsTable):
    """Which settings a hyperparameter sweep varies, and how it picks and ranks its trials."""

    method: Literal["grid", "tpe", "staged"] = "grid"
    rank_by: Literal["accuracy", "int8_accuracy", "m_e"] = "accuracy"
    trials: int = Field(default=20, ge=1, le=MOST_TRIALS)  # for "tpe"
    space: dict[str, Any] = {}
    trial: dict[str, Any] = {}  # settings that make each trial cheaper than the winner's full run
    heartbeat: int = Field(default=20, ge=1)  # seconds


def input_sides(size: int, aspect: float | None) -> tuple[int, int]:
    """Return the width and height of an input whose longer side is `size`."""
    if aspect is None:
        return size, size
    # Rounded up unless it is just over, since a shorter side would shrink the whole photo.
    steps = math.ceil(size / max(aspect, 1 / aspect) / DETECTOR_SIZE_STEP - 0.25)
    shorter = min(size, DETECTOR_SIZE_STEP * max(2, steps))
    return (size, shorter) if aspect > 1 else (shorter, size)


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `over` on top of `under`, table by table. A None in `over` leaves the value below."""
    result = dict(under)
    for key, value in over.items():
        if isinstance(value, Mapping):
            result[key] = merged(under.get(key) or {}, value)
        elif value is not None:
            result[key] = value
    return result
