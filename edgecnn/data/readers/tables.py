"""Parse a CSV of photos as spreadsheets save it: find its delimiter, its titles and its rows."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

from edgecnn.data.readers.user_splits.columns import NumberedRow
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import listed
from edgecnn.text_files import read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
GROUP = "group"

# Without case, spaces or punctuation. A later row of titles counts only if no earlier one is there.
_TITLES = {
    "path": (
        "path",
        "filepath filename file image imagepath imagename photo",
        "imagefile imagefilename img imgname imgpath fname imageid imgid photoid",
        "id idcode name",
    ),
    "label": (
        "label",
        "class classname labelname labels category",
        "target breed species diagnosis classid categoryid labelid",
    ),
}
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20


@dataclass(frozen=True)
class Table:
    """A table with a column that names photos."""

    path: Path
    text: str
    delimiter: str
    last_title_line: int
    titles: list[str]

    @classmethod
    def open(cls, path: Path) -> Self | None:
        """Find the delimiter and the titles. Without any, the columns are path, label and so on."""
        text = read_text(path)
        starts = first_rows(text)
        for delimiter, rows in starts.items():
            for line, cells in rows:
                if _columns_for("path", cells) and _columns_for("label", cells):
                    return cls(path, text, delimiter, line, cells)
        for delimiter, rows in starts.items():
            for _, cells in rows[:1]:
                if 2 <= len(cells) <= 4 and os.path.isfile(resolve_path(path.parent, cells[0])):
                    titles = [*_TITLES, "split", GROUP][: len(cells)]
                    return cls(path, text, delimiter, 0, titles)
        for delimiter, rows in starts.items():
            for line, cells in rows:
                if len(cells) > 1 and _columns_for("path", cells):
                    return cls(path, text, delimiter, line, cells)
        return None

    def column(self, role: str) -> int | None:
        """Return the position of the "path" or the "label" column, if a title names it."""
        indices = _columns_for(role, self.titles)
        if len(indices) > 1:
            raise InputError(
                f"In {self.path}, {listed([self.titles[index] for index in indices])} could each "
                f"be the {role}. Title one column, and only one, {role!r}."
            )
        return indices[0] if indices else None

    @property
    def path_column(self) -> int:
        return self.column("path") or 0

    def rows(self) -> Iterator[NumberedRow]:
        """Yield the rows below the titles, each with one cell for each title."""
        width = len(self.titles)
        reader = _reader(self.text, self.delimiter)
        try:
            for line, cells in _numbered(reader):
                if line <= self.last_title_line or cells[:width] == self.titles:
                    continue
                if any(cells[width:]):
                    raise InputError(
                        f"{self.path}, line {line} has more cells than there are columns. "
                        f"Put quotes around a value that holds {self.delimiter!r}."
                    )
                yield line, cells[:width] + [""] * (width - len(cells))
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {reader.line_num}: {error}. Mend that row."
            ) from error


def open_if_table(path: Path) -> Table | None:
    return Table.open(path) if path.suffix.lower() in TABLE_SUFFIXES else None


def first_rows(text: str) -> dict[str, list[NumberedRow]]:
    """Return the first rows as each delimiter would cut them."""
    starts = {}
    for delimiter in _DELIMITERS:
        try:
            starts[delimiter] = list(islice(_numbered(_reader(text, delimiter)), _MAX_TITLE_ROWS))
        except csv.Error:
            starts[delimiter] = []
    return starts


def plain_title(title: str) -> str:
    """Normalise a column's title: lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]+", "", title.casefold())


def resolve_path(folder: Path, name: str) -> Path:
    """Make a path of a cell, allowing for Windows's backslashes and macOS's decomposed accents."""
    name = name.replace("\\", "/").replace("\0", "\ufffd")
    if name.isascii():
        return folder / name
    forms = [folder / name, *(folder / unicodedata.normalize(f, name) for f in ("NFC", "NFD"))]
    return next(filter(os.path.isfile, forms), forms[0])


def _columns_for(role: str, titles: list[str]) -> list[int]:
    plain = [plain_title(title) for title in titles]
    for names in _TITLES[role]:
        if indices := [index for index, title in enumerate(plain) if title in names.split()]:
            return indices
    return []


def _reader(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)


def _numbered(reader: Any) -> Iterator[NumberedRow]:
    """Yield the rows that are not empty, with their line numbers."""
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield reader.line_num, cells
