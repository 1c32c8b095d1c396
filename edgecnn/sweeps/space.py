"""The settings that a sweep varies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

from edgecnn.runs.sweeps import Picks
from edgecnn.runtime.errors import InputError
from edgecnn.settings import ResolvedTraining, merged

# Trials are compared on the same validation photos, which each of these would change.
FIXED = (
    "val_fraction", "test_fraction", "group_by", "split_from", "near_copies", "teacher", "weights",
)  # fmt: skip

_ADAM, _SGD = {"optimizer": "adamw", "momentum": 0.9}, {"optimizer": "sgd", "momentum": 0.0}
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
    low: float
    high: float
    log: bool = False


Choices = dict[str, dict[str, Any]]  # by label, the settings that each makes


@dataclass(frozen=True)
class SweepSpace:
    axes: dict[str, Range | Choices]

    @classmethod
    def read(cls, table: Mapping[str, Any]) -> "SweepSpace":
        return cls({key: _axis(key, value) for key, value in _flattened(table)})

    def changes(self, picks: Picks) -> dict[str, Any]:
        parts = (
            _nested(key, picks[key]) if isinstance(axis, Range) else axis[str(picks[key])]
            for key, axis in self.axes.items()
            if key in picks
        )
        return reduce(merged, parts, {})

    def examples(self) -> Iterator[Picks]:
        """Each choice, and each end of each range."""
        for key, axis in self.axes.items():
            for pick in (axis.low, axis.high) if isinstance(axis, Range) else axis:
                yield {key: pick}


def is_whole(key: str) -> bool:
    field = ResolvedTraining.model_fields.get(key)
    return bool(field and field.annotation in (int, int | None))


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping) and key == "augment":
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _axis(key: str, value: Any) -> Range | Choices:
    if isinstance(value, list) and value:
        choices = dict(_choice(key, choice) for choice in value)
        if len(choices) < len(value):
            raise InputError(f"sweep.space.{key} has one of its values twice. Remove one.")
        return choices
    if isinstance(value, Mapping) and {"low", "high"} <= value.keys() <= {"low", "high", "log"}:
        span = Range(**value)
        numeric = all(type(end) in (int, float) for end in (span.low, span.high))
        if (
            numeric
            and type(span.log) is bool
            and span.low < span.high
            and (span.low > 0 or not span.log)
        ):
            return span
    raise InputError(
        f"sweep.space.{key} must be a list, such as [16, 32], or a rising range, such as "
        "{ low = 1e-4, high = 1e-2, log = true }. With log, both ends must be above 0."
    )


def _choice(key: str, value: Any) -> tuple[str, dict[str, Any]]:
    """A table makes several settings at once, and its key is then only a title."""
    if not isinstance(value, Mapping):
        return _label(value), _nested(key, value)
    changes = {name: own for name, own in value.items() if name != "name"}
    words = ", ".join(f"{name} {_label(own)}" for name, own in _flattened(changes))
    return str(value.get("name", words or "nothing")), changes


def _label(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _nested(key: str, value: Any) -> dict[str, Any]:
    first, _, rest = key.partition(".")
    return {first: _nested(rest, value) if rest else value}
