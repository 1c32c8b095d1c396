"""Everything that a user can set, from options or from a TOML recipe."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.errors import InputError
from edgecnn.text import closest

Method = Literal["plain", "refine", "qat", "swap"]
# The rungs of the repair ladder, cheapest first.
METHODS: dict[Method, str] = {
    "plain": "plain calibration",
    "refine": "better ranges and weights, without training",
    "qat": "quantization-aware fine-tuning",
    "swap": "replaced activations, then fine-tuning",
}

_TARGET_PRECISION = 0.95

_Path = Annotated[Path, Field(strict=False)]
_Fraction = Annotated[float, Field(ge=0, le=1)]
_Region = Annotated[tuple[_Fraction, _Fraction, _Fraction, _Fraction], Field(strict=False)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    def given(self) -> dict[str, Any]:
        """The values that were set, as opposed to defaults."""
        return self.model_dump(exclude_unset=True)

    def over(self, defaults: Mapping[str, Any]) -> Self:
        """These settings, with `defaults` for the values that were not set."""
        return self.model_validate(_merged(defaults, self.given()))


class Augmentation(_Table):
    """The defaults keep the label: nothing is mirrored, turned or recoloured."""

    shift: float = Field(default=0.05, ge=0, le=0.25)  # fractions of the side
    zoom_in: float = Field(default=0.0, ge=0, le=0.5)
    zoom_out: float = Field(default=0.15, ge=0, le=0.5)
    rotate: float = Field(default=0.0, ge=0, le=180)  # degrees
    brightness: float = Field(default=0.0, ge=0, le=1)
    flip: bool = False


class TrainSettings(_Table):
    """`edgecnn.training.defaults` suits to the data those that are not set."""

    model: str = "mobilenetv2"
    size: int = Field(default=160, ge=8, le=1024)
    resize: Literal["stretch", "pad", "crop"] = "stretch"
    roi: _Region | None = None
    pretrained: bool = True
    weights: _Path | None = None
    depth: float = Field(default=1.0, gt=0, le=1)
    width: float = Field(default=1.0, gt=0, le=1)
    teacher: _Path | None = None
    unfreeze: _Fraction = 1.0
    epochs: int = Field(default=10, ge=0)
    batch_size: int = Field(default=32, ge=2)
    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"
    learning_rate: float = Field(default=3e-3, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    balance: bool = True
    precision: Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"] = "auto"
    val_fraction: float = Field(default=0.15, gt=0, lt=0.5)
    test_fraction: float = Field(default=0.15, gt=0, lt=0.5)
    group_by: str | None = None
    split_from: str | None = None  # a run, or "none"
    near_copies: bool = True
    seed: int = Field(default=0, ge=0, lt=2**32)
    augment: Augmentation = Augmentation()

    @field_validator("roi")
    @classmethod
    def _has_area(cls, roi: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if roi and (roi[0] >= roi[2] or roi[1] >= roi[3]):
            raise ValueError("it must be [left, top, right, bottom], and enclose some area")
        return roi

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(
            self.size, self.size, self.resize, self.roi, colour_managed=True, block_means=True
        )


class ExportSettings(_Table):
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

    @property
    def recipe_name(self) -> str:
        """Such as "prune0.5-int8". Exports with different names are kept side by side."""
        amounts = {"prune": self.prune, "sparsity": self.sparsity, "clusters": self.clusters}
        words = [f"{name}{amount:g}" for name, amount in amounts.items() if amount]
        words += [name for name in ("float16", "int8", "onnx", "mcu") if getattr(self, name)] or [
            "float"
        ]
        if self.int8 and self.method != "auto":
            words.append(self.method)
        # So that a lax export never overwrites a strict one.
        if self.target_precision != _TARGET_PRECISION:
            words.append(f"precision{self.target_precision:g}")
        others = {"drop": self.max_drop, "effort": self.effort}
        return "-".join(words + [f"{name}{x:g}" for name, x in others.items() if x != 1])

    @model_validator(mode="after")
    def _has_a_file_to_change(self) -> Self:
        if (self.prune or self.sparsity or self.clusters) and not (self.int8 or self.float16):
            raise ValueError("the float file stays as it was trained, so add int8 or float16")
        if (self.onnx or self.mcu) and not self.int8:
            raise ValueError("onnx and mcu go with the int8 file, so add int8")
        return self


class Recipe(TrainSettings):
    """A recipe file: the training settings at its top, with what surrounds them."""

    data: str | None = None
    out: _Path | None = None
    export: ExportSettings = ExportSettings()

    @property
    def train(self) -> TrainSettings:
        given = self.given().items()
        return TrainSettings(**{key: x for key, x in given if key in TrainSettings.model_fields})


def load_recipe(path: Path | None, **options: Any) -> Recipe:
    """The recipe in `path`, if any, under the options that are not None."""
    from_file = _validated(_read_toml(path), f"{path}: ").given() if path else {}
    if path:
        for key in {"weights", "teacher", "out"} & from_file.keys():
            from_file[key] = path.parent / from_file[key].expanduser()
        for key in {"data", "split_from"} & from_file.keys():
            beside = path.parent / Path(from_file[key]).expanduser()
            # A bare word that is no folder here is a name, such as a data set's.
            if beside.exists() or "/" in from_file[key]:
                from_file[key] = str(beside)
    return _validated(_merged(from_file, options), "")


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return _with_underscores(tomllib.loads(path.read_text(encoding="utf-8-sig")), path)
    except OSError as error:
        raise InputError(f"Cannot read the recipe {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Lines look like model = "resnet8" or '
            "epochs = 5; put a Windows path in single quotes."
        ) from error


def _with_underscores(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """Accept `max-drop`, as the option is spelled, for `max_drop`."""
    result = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name in result:
            raise InputError(f"{path} sets {name} twice. Remove one of them.")
        result[name] = _with_underscores(value, path) if isinstance(value, dict) else value
    return result


def _merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(under)
    for key, value in over.items():
        if isinstance(value, Mapping):
            result[key] = _merged(under.get(key, {}), value)
        elif value is not None:
            result[key] = value
    return result


def _validated(values: dict[str, Any], where: str) -> Recipe:
    try:
        return Recipe.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        if problem["type"] == "extra_forbidden":
            raise InputError(f"{where}{key!r} is not a setting.{_nearest_key(key)}") from error
        if isinstance(problem["input"], dict) and problem["type"] == "value_error":
            raise InputError(f"{where}{problem['msg'].removeprefix('Value error, ')}.") from error
        rule = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise InputError(f"{where}{key} cannot be {problem['input']!r}: {rule}.") from error


def _nearest_key(key: str) -> str:
    keys = {name: name for name in Recipe.model_fields}
    for table, field in Recipe.model_fields.items():
        if isinstance(field.default, _Table):
            keys |= {name: f"{table}.{name}" for name in type(field.default).model_fields}
    word = key.rpartition(".")[2]
    nearest = closest(_ALIASES.get(word, word), keys)
    if nearest is None:
        return f" The settings are {', '.join(keys.values())}."
    return f" Did you mean {keys[nearest]!r}?"


# What other tools call them; too unlike ours for spelling to find.
_ALIASES = {"lr": "learning_rate", "imgsz": "size", "backbone": "model", "arch": "model"}
