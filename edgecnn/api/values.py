"""The types of the commands' arguments, and readers for those that people write with a unit.

A reader takes a number, or text as the command line gives it, and passes None through.
"""

import math
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, NoReturn, TypeAlias, overload

from pydantic import Field

from edgecnn.runtime.errors import InputError

# A result that holds a run is path-like too.
PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Sequence[PathLike]
PixelRange: TypeAlias = Sequence[float] | str

_MAX_THREADS = 256
Threads: TypeAlias = Annotated[int, Field(ge=1, le=_MAX_THREADS)]
Count: TypeAlias = Annotated[int, Field(ge=1)]
Port: TypeAlias = Annotated[int, Field(ge=0, le=65535)]
Points: TypeAlias = Annotated[float, Field(ge=0, le=100)]
SustainMinutes: TypeAlias = Annotated[float, Field(ge=0.01, le=1440)]

_CLASS_FRACTION = r"(?>(.+?)\s*=\s*([\d.]+%?)\s*(?:,\s*|$))"

_BYTES_PER_PREFIX = {
    "": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30
}  # fmt: skip
_BYTES_PER_UNIT = _BYTES_PER_PREFIX | {f"{prefix}b": n for prefix, n in _BYTES_PER_PREFIX.items()}


def refuse(name: str, value: object, expected: str) -> NoReturn:
    """Raise the error for a bad value, in the words that a bad setting in a recipe gets."""
    raise InputError(f"{name} cannot be {value!r}: it should be {expected}.")


@overload
def as_text(path: PathLike) -> str: ...
@overload
def as_text(path: None) -> None: ...
def as_text(path: PathLike | None) -> str | None:
    """Expand `~` as a shell would, in a value that may be a path or a name such as "digits"."""
    return None if path is None else os.path.expanduser(path)  # noqa: PTH111 (keeps "./digits")


@overload
def as_path(path: PathLike) -> Path: ...
@overload
def as_path(path: None) -> None: ...
def as_path(path: PathLike | None) -> Path | None:
    """Make a `Path`, with `~` expanded."""
    return None if path is None else Path(as_text(path))


def as_paths(arguments: Sequence[Paths]) -> list[Path]:
    """Make one list from arguments that are each a path or a list of paths."""
    paths = []
    for argument in arguments:
        group = [argument] if isinstance(argument, str | os.PathLike) else argument
        paths += [as_path(path) for path in group]
    return paths


def read_fraction(name: str, value: float | str | None) -> float | None:
    """Read 0.9, 90 or "90%" as 0.9. A number past 1 can only be a percentage."""
    if value is None:
        return None
    amount = _amount(value, {"": 1, "%": 1})
    if amount is None or amount > 100:
        refuse(name, value, "a fraction or a percentage, such as 0.9 or 90%")
    return float(amount / 100 if amount > 1 or "%" in str(value) else amount)


def read_class_fractions(name: str, value: object) -> dict[str, float | None] | None:
    """Read {"cat": 0.9}, "cat=0.9", "cat=90%,dog=0.8", or a list of such texts."""
    if value is None:
        return None
    pairs = list(value.items()) if isinstance(value, Mapping) else []
    texts = [] if isinstance(value, Mapping) else value if isinstance(value, list) else [value]
    for text in map(str, texts):
        if not re.fullmatch(f"(?:{_CLASS_FRACTION})+", text, re.DOTALL):
            refuse(name, text, "a class and a share, such as defect=0.95")
        pairs += re.findall(_CLASS_FRACTION, text, re.DOTALL)
    return {unicodedata.normalize("NFC", str(label)): read_fraction(name, x) for label, x in pairs}


def read_milliseconds(name: str, value: float | str | None) -> float | None:
    """Read 15 or "15ms"."""
    if value is None:
        return None
    amount = _amount(value, {"": 1, "ms": 1})
    if amount is None:
        refuse(name, value, "a number of milliseconds, such as 15")
    return float(amount)


def read_minutes(name: str, value: float | str | None) -> float | None:
    """Read 20 or "20min"."""
    if value is None:
        return None
    amount = _amount(value, {"": 1, "m": 1, "min": 1})
    if not amount:
        refuse(name, value, "a number of minutes, such as 20")
    return float(amount)


def read_bytes(name: str, value: float | str | None) -> int | None:
    """Read 98496, "500kB" or "1MiB" as a number of bytes."""
    if value is None:
        return None
    amount = _amount(value, _BYTES_PER_UNIT)
    if amount is None:
        refuse(name, value, "a size, such as 98496, 500kB, 1MB or 1MiB")
    return round(amount)


def read_pixel_range(value: PixelRange | None) -> tuple[float, float] | None:
    """Read (-1, 1) or "-1,1" as the input values of black and white."""
    if value is None:
        return None
    try:
        low, high = map(float, value.split(",") if isinstance(value, str) else value)
    except ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        refuse("pixel_range", value, "two rising numbers, such as 0,255 or -1,1")
    return low, high


def read_thread_counts(value: int | str | Sequence[int | str]) -> list[int]:
    """Read 4, [1, 2, 4], "1,2,4" or "1-4"."""
    text = str(value) if isinstance(value, int | str) else ",".join(map(str, value))
    counts: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,3})(?:-(\d{1,3}))?\s*", part)
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= _MAX_THREADS:
            refuse("threads", value, f"counts from 1 to {_MAX_THREADS}, such as 4, 1,2,4 or 1-4")
        counts += range(int(match[1]), int(match[2] or match[1]) + 1)
    return counts


def _amount(value: float | str, units: Mapping[str, int]) -> Decimal | None:
    """Return a non-negative number times its unit's factor, or None if it is not one."""
    match = re.fullmatch(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d\d?)?)\s*(\S*)", str(value).lower())
    if not match or match[2] not in units:
        return None
    return Decimal(match[1]) * units[match[2]]
