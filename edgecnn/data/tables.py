"""Read labels from a CSV of path and label, as spreadsheets save it."""

import csv
import io
import logging
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from edgecnn.data.hashing import Listed, identify
from edgecnn.data.photos import SPLIT_NAMES, Dataset, Split, as_label
from edgecnn.runtime.errors import InputError, reading
from edgecnn.text import listed

logger = logging.getLogger(__name__)

GROUP = "group"

# Without case, spaces or punctuation. The first of each is preferred.
_TITLES = {
    "path": ("path", "filepath", "filename", "file", "image", "imagepath", "imagename", "photo"),
    "label": ("label", "class", "classname", "labelname", "labels", "category"),
    "split": ("split", "subset", "partition"),
}
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 20


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    last_title_line: int
    titles: list[str]


def read_table(table: Path, *, needs_labels: bool = True) -> Dataset:
    """Paths are relative to the file."""
    try:
        with reading(table):
            text = table.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f'{table} is not a folder, a zip or UTF-8 text. Save a spreadsheet as "CSV UTF-8".'
        ) from error
    layout = _layout(table, text)
    places = {role: _column(table, layout.titles, role) for role in _TITLES}
    columns: dict[str, dict[Path, str]] = {title: {} for title in layout.titles if title}
    files, unlabelled = [], []
    for line, cells in _rows(table, text, layout.delimiter):
        if line <= layout.last_title_line or cells[: len(layout.titles)] == layout.titles:
            continue
        if any(cells[len(layout.titles) :]):
            raise InputError(
                f"{table}, line {line} has more cells than there are columns. "
                f"Put quotes around a value that holds {layout.delimiter!r}."
            )
        cells += [""] * (len(layout.titles) - len(cells))
        name, label, split = ("" if place is None else cells[place] for place in places.values())
        if not name:
            logger.warning(f"Skipping line {line} of {table}: it has no path.")
            continue
        if "\n" in name + label:
            raise InputError(f"{table}: a quote above line {line} is not closed. Mend that row.")
        path = _resolved(table.parent, name)
        if needs_labels and not label:
            unlabelled.append((path, f"line {line} gives it no label"))
            continue
        files.append(Listed(path, as_label(label), _split(table, line, split)))
        for title, cell in zip(layout.titles, cells, strict=False):
            if title and cell:
                columns[title][path] = as_label(cell)
    if not files:
        raise InputError(f"{table} lists no labelled photo. Add a row for each, below the titles.")
    if not any(os.path.isfile(file.path) for file in files):
        raise InputError(
            f"No file that {table} lists exists; the first would be {files[0].path}. "
            "Give paths that are absolute, or relative to the CSV."
        )
    found = identify(table.parent, (), list(dict.fromkeys(files)), columns)
    # A row of totals, or a note, names no file and so makes no class.
    classes = tuple(sorted({photo.label for photo in found.photos}))
    labelled = {file.path for file in files}
    return replace(found, classes=classes).skipping(
        [pair for pair in unlabelled if pair[0] not in labelled]
    )


def plain_title(title: str) -> str:
    return re.sub(r"[\W_]+", "", title.casefold())


def _layout(table: Path, text: str) -> _Layout:
    """The row of titles gives the delimiter. Without one, the columns are path, label and so on."""
    starts = {
        d: list(islice(_rows(table, text, d, strict=False), _MOST_TITLE_ROWS)) for d in _DELIMITERS
    }
    for delimiter, rows in starts.items():
        for line, cells in rows:
            titles = {plain_title(cell) for cell in cells}
            if titles & {*_TITLES["path"]} and titles & {*_TITLES["label"]}:
                return _Layout(delimiter, line, cells)
    for delimiter, rows in starts.items():
        for _, cells in rows[:1]:
            if 2 <= len(cells) <= 4 and os.path.isfile(_resolved(table.parent, cells[0])):
                return _Layout(delimiter, 0, [*_TITLES, GROUP][: len(cells)])
    first = next((cells for _, cells in starts[","]), [])
    found = f"Its first row is {listed([cell[:40] for cell in first])}" if first else "It is empty"
    raise InputError(f"{table} needs columns titled path and label. {found}.")


def _rows(
    table: Path, text: str, delimiter: str, *, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """With their line numbers, and without those that are empty."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        if strict:
            raise InputError(f"{table}, line {reader.line_num}: {error}. Mend that row.") from error


def _column(table: Path, titles: list[str], role: str) -> int | None:
    plain = [plain_title(title) for title in titles]
    names = (role,) if role in plain else _TITLES[role]
    places = [place for place, title in enumerate(plain) if title in names]
    if len(places) > 1:
        raise InputError(
            f"In {table}, {listed([titles[place] for place in places])} could each be the {role}. "
            f"Title one column, and only one, {role!r}."
        )
    return places[0] if places else None


def _split(table: Path, line: int, cell: str) -> Split | None:
    if cell and cell.lower() not in SPLIT_NAMES:
        raise InputError(
            f"{table}, line {line}: {cell!r} is not a split. Write train, val or test, or nothing."
        )
    return SPLIT_NAMES.get(cell.lower())


def _resolved(folder: Path, name: str) -> Path:
    """Windows writes backslashes, and macOS decomposed accents."""
    name = name.replace("\\", "/").replace("\0", "\ufffd")
    if name.isascii():
        return folder / name
    forms = [folder / name, *(folder / unicodedata.normalize(f, name) for f in ("NFC", "NFD"))]
    return next(filter(os.path.isfile, forms), forms[0])
