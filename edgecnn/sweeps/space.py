"""The search space of a sweep: the settings that it varies, read from [sweep.space]."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

from edgecnn.runs.sweeps import Picks
from edgecnn.runtime.errors import InputError
from edgecnn.settings import ResolvedTraining, merged

# Trials are compared on the same validation photos, which each of these would change.
FIXED_SETTINGS = (
    "val_fraction", "test_fraction", "group_by", "split_from", "near_copies", "teacher", "weights",
    "unlabelled",
)  # fmt: skip

_ADAM = {"optimizer": "adamw", "momentum": 0.9}
_SGD = {"optimizer": "sgd", "momentum": 0.0}
# What a staged sweep starts from, and tries, if its recipe has no space.
STAGED_START = _ADAM | {
    "schedule": "constant", "learning_rate": 1e-3, "weight_decay": 0.0, "activation": "relu",
}  # fmt: skip
STAGED_SPACE = {
    "batch_size": [8, 16, 32],
    "activation": ["relu", "leaky_relu", "elu"],
    "strategy": [
        {"name": "SGD", **_SGD, "schedule": "constant"},
        {"name": "Adam", **_ADAM, "schedule": "constant"},
        {"name": "Adam, step", **_ADAM, "schedule": "step"},
        {"name": "Adam, plateau", **_ADAM, "schedule": "plateau"},
        {"name": "SGD, plateau", **_SGD, "schedule": "plateau"},
    ],
}


@dataclass(frozen=True)
class Range:
    """An interval that the TPE sampler draws from, on a log scale if `log` is set."""

    low: float
    high: float
    log: bool = False

    def is_valid(self) -> bool:
        """Check the types too, since the values come straight from a recipe."""
        are_numbers = all(type(end) in (int, float) for end in (self.low, self.high))
        if not are_numbers or type(self.log) is not bool:
            return False
        return self.low < self.high and (self.low > 0 or not self.log)


Choices = dict[str, dict[str, Any]]  # by label, the settings that each makes


@dataclass(frozen=True)
class SweepSpace:
    """One axis for each key that varies. A key may be dotted, as "augment.flip" is."""

    axes: dict[str, Range | Choices]

    @classmethod
    def read(cls, table: Mapping[str, Any]) -> Self:
        """Parse a recipe's table. Raise `InputError` at a value that is no list or range."""
        return cls({key: _read_axis(key, value) for key, value in _dotted_items(table)})

    def changes(self, picks: Picks) -> dict[str, Any]:
        """Return the training settings that these picks stand for."""
        parts = (
            _nested(key, picks[key]) if isinstance(axis, Range) else axis[str(picks[key])]
            for key, axis in self.axes.items()
            if key in picks
        )
        return reduce(merged, parts, {})

    def examples(self) -> Iterator[Picks]:
        """Yield each choice and each end of each range, so that all can be checked beforehand."""
        for key, axis in self.axes.items():
            for pick in (axis.low, axis.high) if isinstance(axis, Range) else axis:
                yield {key: pick}


def is_integer_setting(key: str) -> bool:
    """Say whether a training setting takes whole numbers only."""
    field = ResolvedTraining.model_fields.get(key)
    return bool(field and field.annotation in (int, int | None))


def _dotted_items(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping) and key == "augment":
            yield from _dotted_items(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _read_axis(key: str, value: Any) -> Range | Choices:
    if isinstance(value, list) and value:
        choices = dict(_read_choice(key, choice) for choice in value)
        if len(choices) < len(value):
            raise InputError(f"sweep.space.{key} has one of its values twice. Remove one.")
        return choices
    if isinstance(value, Mapping) and {"low", "high"} <= value.keys() <= {"low", "high", "log"}:
        span = Range(**value)
        if span.is_valid():
            return span
    raise InputError(
        f"sweep.space.{key} must be a list, such as [16, 32], or a rising range, such as "
        "{ low = 1e-4, high = 1e-2, log = true }. With log, both ends must be above 0."
    )


def _read_choice(key: str, value: Any) -> tuple[str, dict[str, Any]]:
    """Return a choice's label and settings. A table makes several, and its key is only a title."""
    if not isinstance(value, Mapping):
        return _label(value), _nested(key, value)
    changes = {name: setting for name, setting in value.items() if name != "name"}
    words = ", ".join(f"{name} {_label(setting)}" for name, setting in _dotted_items(changes))
    return str(value.get("name", words or "nothing")), changes


def _label(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _nested(key: str, value: Any) -> dict[str, Any]:
    first, _, rest = key.partition(".")
    return {first: _nested(rest, value) if rest else value}
