"""Check a command's arguments, and sort its settings into the tables of a recipe."""

import functools
import inspect
import os
import reprlib
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, ParamSpec, TypeVar, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from edgecnn.api.output import showing_progress
from edgecnn.api.values import PathLike, as_path, as_text, read_class_fractions, read_fraction
from edgecnn.recipes import ALIASES, Recipe, load_recipe
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import closest
from edgecnn.settings import Augmentation, ExportSettings, SettingsTable, TrainSettings

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_STRICT = ConfigDict(strict=True, allow_inf_nan=False)
_PATH_SETTINGS = ("data", "labels", "out", "weights", "teacher", "unlabelled", "split_from")


def command(
    *tables: type[SettingsTable],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Make a function a command: check its arguments, and show its progress while it runs.

    Each argument must match its annotation. The function's `**settings` may be the fields of
    `tables`, whose values `load_recipe` checks.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = inspect.signature(function)
        keywords = [
            name
            for name, parameter in signature.parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        keywords += [name for table in tables for name in table.model_fields]

        @functools.wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            for name in kwargs:
                if name not in keywords:
                    raise InputError(
                        f"{name!r} is not a setting of {function.__name__}. "
                        f"{_suggestion(name, keywords)}".strip()
                    )
            bound = signature.bind(*_plain(args), **_plain(kwargs))
            for name, value in bound.arguments.items():
                _check_type(function, signature.parameters[name], value)
            with showing_progress():
                return function(*bound.args, **bound.kwargs)

        return call

    return decorate


def recipe_with(
    recipe: PathLike | None, settings: Mapping[str, Any], **more_settings: Any
) -> Recipe:
    """Load the `recipe` file, if there is one, and override it with settings that are not None."""
    options: dict[str, Any] = {}
    export: dict[str, Any] = {}
    for name, value in {**settings, **more_settings}.items():
        if name in _PATH_SETTINGS and isinstance(value, str):
            value = as_text(value)
        is_for_export = name in ExportSettings.model_fields and name not in Recipe.model_fields
        (export if is_for_export else options)[name] = value
    return load_recipe(as_path(recipe), **options, export=export_options(export))


def export_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return export settings as a recipe holds them, where a share is never a percentage."""
    precision = read_fraction("target_precision", settings.get("target_precision"))
    recalls = read_class_fractions("target_recall", settings.get("target_recall"))
    return {**settings, "target_precision": precision, "target_recall": recalls}


def _plain(value: Any) -> Any:
    """Turn paths and results into text, NumPy's scalars into Python's, and iterators into lists."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | Iterator):
        return [_plain(item) for item in value]
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return value.item()
    return value


def _check_type(function: Callable[..., object], parameter: inspect.Parameter, value: Any) -> None:
    adapter = _adapter(function, parameter.annotation)
    for item in value if parameter.kind == parameter.VAR_POSITIONAL else [value]:
        try:
            adapter.validate_python(item)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].replace("Input should", "it should")
            raise InputError(
                f"{parameter.name} cannot be {reprlib.repr(item)}: {reason}."
            ) from None


@functools.cache
def _adapter(function: Callable[..., object], annotation: str) -> TypeAdapter[Any]:
    # One annotation at a time, since the return types are imported only for type checkers.
    holder = SimpleNamespace(__annotations__={"value": annotation})
    hints = get_type_hints(holder, function.__globals__, include_extras=True)
    return TypeAdapter(hints["value"], config=_STRICT)


def _suggestion(name: str, keywords: list[str]) -> str:
    if name in ("verbose", "quiet", "progress"):
        return "edgecnn.set_verbosity() chooses how much is shown."
    if name in Augmentation.model_fields and "augment" in keywords:
        return f"Did you mean augment={{{name!r}: ...}}?"
    if name in ExportSettings.model_fields:
        return "It is a setting of export and run."
    if name in TrainSettings.model_fields:
        return "It is a setting of train and run, and can be put in a recipe."
    if nearest := closest(ALIASES.get(name, name), keywords):
        return f"Did you mean {nearest!r}?"
    return f"Its settings are {', '.join(keywords)}." if keywords else ""
