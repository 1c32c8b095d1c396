"""Phrases and figures as messages, tables and reports show them."""

from __future__ import annotations

import difflib
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

NOT_MEASURED = "–"


def closest(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that `word` is probably a misspelling of, if any."""
    return next(iter(difflib.get_close_matches(word.lower(), list(known), n=1)), None)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for a likely misspelling, and otherwise nothing."""
    nearest = closest(word, known)
    return f" Did you mean {nearest!r}?" if nearest else ""


def listed(names: Sequence[str], most: int = 5) -> str:
    """Quote and join names, as in "'cat', 'dog' and 3 more"."""
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def described(settings: Mapping[str, object]) -> str:
    """Format settings, as in "batch_size 16, learning_rate 0.00123"."""
    return ", ".join(
        f"{key} {x:.3g}" if isinstance(x, float) else f"{key} {x}" for key, x in settings.items()
    )


def counted(count: int, noun: str) -> str:
    """Give a count with its noun, as in "1 photo" or "1,200 photos"."""
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def tallied(names: Iterable[str]) -> str:
    """Count each name, commonest first, as in "2 cat, 1 dog"."""
    return ", ".join(f"{count} {name}" for name, count in Counter(names).most_common()) or "nothing"


def shell_path(path: Path | str) -> str:
    """Quote a path so that it can be pasted into a command."""
    text = str(path)
    return shlex.quote(f"./{text}" if text.startswith("-") else text)


def percent(fraction: float | None) -> str:
    """Format a fraction, as in "93.5%"."""
    return NOT_MEASURED if fraction is None else f"{fraction:.1%}"


def span(interval: tuple[float, float] | None) -> str:
    """Format an interval of fractions, as in "90.1–95.8%"."""
    return f"{100 * interval[0]:.1f}–{interval[1]:.1%}" if interval else NOT_MEASURED


def points(change: float | None) -> str:
    """Format a change in accuracy in percentage points, as in "-0.4"."""
    return NOT_MEASURED if change is None else f"{round(100 * change, 1) + 0.0:+.1f}"


def milliseconds(value: float | None) -> str:
    """Format a time to at least three significant digits, without its unit."""
    if value is None:
        return NOT_MEASURED
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def file_size(count: int | None) -> str:
    """Format a count of bytes in decimal units, as in "1.2 MB"."""
    if count is None:
        return NOT_MEASURED
    if count < 1e6:
        return f"{count / 1e3:.0f} kB"
    if count >= 1e10:
        return f"{count / 1e9:,.0f} GB"
    return f"{count / 1e6:.{1 if count < 1e7 else 0}f} MB"


def times(ratio: float | None) -> str:
    """Format a ratio, as in "2.50×"."""
    return NOT_MEASURED if ratio is None else f"{ratio:.2f}×"


def printable(name: str) -> str:
    """Make a file name storable as text, even if its bytes are not UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
