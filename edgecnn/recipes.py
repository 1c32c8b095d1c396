"""Read settings from a TOML recipe. Options on the command line take precedence over it."""

import logging
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import closest
from edgecnn.settings import (
    PATH_SETTINGS,
    Augmentation,
    ExportSettings,
    LoosePath,
    SettingsTable,
    SweepSettings,
    TrainSettings,
    merged,
)
from edgecnn.text_files import read_text

logger = logging.getLogger(__name__)

_TABLES: dict[str, type[SettingsTable]] = {
    "augment": Augmentation,
    "export": ExportSettings,
    "sweep": SweepSettings,
}
# Other tools' names for our settings, which are too unlike ours for a spelling check to find.
ALIASES = {"lr": "learning_rate", "imgsz": "size", "backbone": "model", "arch": "model"}


class Recipe(TrainSettings):
    """A recipe file: training settings and paths at its top, and tables for export and sweep."""

    data: str | None = None
    out: LoosePath | None = None
    labels: str | None = None
    export: ExportSettings = ExportSettings()
    sweep: SweepSettings = SweepSettings()

    @property
    def train(self) -> TrainSettings:
        """The training settings alone."""
        given = self.model_dump(include=set(TrainSettings.model_fields), exclude_unset=True)
        return TrainSettings(**given)

    def warn_if_a_sweep(self) -> None:
        """Warn that a command which makes one run ignores the [sweep] table."""
        if self.sweep.given():
            logger.warning(
                "This makes one run, without the recipe's [sweep]. `edgecnn sweep` uses it."
            )


def load_recipe(path: Path | None, **options: Any) -> Recipe:
    """Read the recipe in `path`, if any, and override it with the options that are not None.

    Paths in the file are relative to its folder.
    """
    from_file = validated(_read_toml(path), f"{path}: ").given() if path else {}
    if path:
        for key in {*PATH_SETTINGS, "out"} & from_file.keys():
            from_file[key] = path.parent / from_file[key].expanduser()
        for key in {"data", "labels", "split_from"} & from_file.keys():
            beside = path.parent / Path(from_file[key]).expanduser()
            # A bare word that is no folder here is a name, such as a data set's.
            if beside.exists() or "/" in from_file[key]:
                from_file[key] = str(beside)
    return validated(merged(from_file, options), "")


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return _with_underscores(tomllib.loads(read_text(path)), path)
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
        if isinstance(value, list):
            value = [_with_underscores(x, path) if isinstance(x, dict) else x for x in value]
        has_settings = isinstance(value, dict) and name != "target_recall"  # whose keys are classes
        result[name] = _with_underscores(value, path) if has_settings else value
    return result


def validated(values: dict[str, Any], where: str) -> Recipe:
    """Make a recipe of `values`, or explain the first bad one after the prefix `where`."""
    try:
        return Recipe.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        if problem["type"] == "extra_forbidden":
            raise InputError(f"{where}{key!r} is not a setting.{_suggestion_for(key)}") from error
        reason = problem["msg"].removeprefix("Value error, ")
        if isinstance(problem["input"], dict) and problem["type"] == "value_error":
            raise InputError(f"{where}{reason}.") from error
        reason = reason.replace("Input should", "it should")
        raise InputError(f"{where}{key} cannot be {problem['input']!r}: {reason}.") from error


def _suggestion_for(key: str) -> str:
    keys = {name: name for name in Recipe.model_fields}
    for table_name, table in _TABLES.items():
        keys = {name: f"{table_name}.{name}" for name in table.model_fields} | keys
    word = key.rpartition(".")[2]
    nearest = closest(ALIASES.get(word, word), keys)
    if nearest is None:
        return f" The settings are {', '.join(keys.values())}."
    return f" Did you mean {keys[nearest]!r}?"
