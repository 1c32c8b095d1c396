"""Read labels from a CSV of path and label, as spreadsheets save it."""

import csv
import io
import logging
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from edgecnn.data.hashing import ListedFile, identify
from edgecnn.data.photos import SPLIT_NAMES, Dataset, Split, as_label
from edgecnn.data.readers.box_columns import box_columns, is_number
from edgecnn.data.readers.listing import files_in
from edgecnn.data.readers.user_splits.columns import NumberedRow, row_splits
from edgecnn.data.readers.user_splits.finding import with_user_split
from edgecnn.data.readers.user_splits.names import parse_name, split_named, splits_among
from edgecnn.runtime.errors import InputError, reading
from edgecnn.runtime.text import listed

logger = logging.getLogger(__name__)

GROUP = "group"

# Without case, spaces or punctuation. The first of each is preferred.
_TITLES = {
    "path": ("path", "filepath", "filename", "file", "image", "imagepath", "imagename", "photo"),
    "label": ("label", "class", "classname", "labelname", "labels", "category"),
}
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20


class _NoLabelsError(InputError):
    pass


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    last_title_line: int
    titles: list[str]


@dataclass
class _Content:
    files: list[ListedFile] = field(default_factory=list)
    unlabelled: list[tuple[Path, str]] = field(default_factory=list)
    columns: dict[str, dict[Path, str]] = field(default_factory=dict)


def read_table(table: Path, *, needs_labels: bool = True) -> Dataset:
    """Read and hash the photos of a CSV, whose paths are relative to the file.

    A train.csv brings the val.csv and test.csv beside it.
    """
    content = _read_content(table, needs_labels)
    files = content.files
    if not any(file.split in ("val", "test") for file in files):
        for split, held_out in _held_out_tables(table, needs_labels):
            files += [file._replace(split=split) for file in held_out.files]
            content.unlabelled += held_out.unlabelled
            for title, cells in held_out.columns.items():
                content.columns.setdefault(title, {}).update(cells)
    if not any(file.split for file in files):
        files = with_user_split(files, table.parent, table)
    dataset = identify(table.parent, (), list(dict.fromkeys(files)), content.columns)
    # A row of totals, or a note, names no file and so makes no class.
    classes = tuple(sorted({photo.label for photo in dataset.photos}))
    labelled = {file.path for file in files}
    return replace(dataset, classes=classes).without_files(
        [pair for pair in content.unlabelled if pair[0] not in labelled]
    )


def _held_out_tables(table: Path, needs_labels: bool) -> Iterator[tuple[Split, _Content]]:
    """Yield the labelled tables beside a training table that are named like it."""
    name = parse_name(table.stem)
    if name.split != "train":
        return
    alike = [
        path
        for path in files_in(table.parent)
        if path.suffix == table.suffix and parse_name(path.stem).other_words == name.other_words
    ]
    splits = splits_among(path.stem for path in alike)
    numbers = re.findall(r"\d+", table.stem)  # train2.csv goes with test2.csv, and not test1.csv
    for path in alike:
        split = splits.get(path.stem, "train")
        if split != "train" and re.findall(r"\d+", path.stem) in (numbers, []):
            try:
                content = _read_content(path, needs_labels)
            except _NoLabelsError:  # it may still be a list of names
                continue
            logger.info(f"Taking the {SPLIT_NAMES[split]} photos from {path}.")
            yield split, content


def _read_content(table: Path, needs_labels: bool) -> _Content:
    try:
        with reading(table):
            text = table.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f'{table} is not a folder, a zip or UTF-8 text. Save a spreadsheet as "CSV UTF-8".'
        ) from error
    layout = _detect_layout(table, text)
    titles = layout.titles
    rows = list(_body(table, text, layout))
    path_column, label_column = (_find_column(table, titles, role) for role in ("path", "label"))
    if needs_labels:
        _refuse_boxes(table, box_columns(titles, [cells for _, cells in rows], path_column))
    rows = list(_with_paths(table, rows, path_column))
    splits = row_splits(table, titles, rows, {path_column, label_column})
    content = _Content(columns={title: {} for title in titles if title})
    for (line, cells), split in zip(rows, splits, strict=True):
        name = cells[path_column]
        label = cells[label_column]
        if "\n" in name + label:
            raise InputError(f"{table}: a quote above line {line} is not closed. Mend that row.")
        path = _resolve_path(table.parent, name)
        if needs_labels and not label:
            content.unlabelled.append((path, f"line {line} gives it no label"))
            continue
        content.files.append(ListedFile(path, as_label(label), split))
        for title, cell in zip(titles, cells, strict=True):
            # A group column that gave the split would make all training photos one group.
            if title and cell and not (plain_title(title) == GROUP and split and split_named(cell)):
                content.columns[title][path] = as_label(cell)
    if not content.files:
        raise _NoLabelsError(
            f"{table} lists no labelled photo. Add a row for each, below the titles."
        )
    if not any(os.path.isfile(file.path) for file in content.files):
        raise InputError(
            f"No file that {table} lists exists; the first would be {content.files[0].path}. "
            "Give paths that are absolute, or relative to the CSV."
        )
    return content


def _body(table: Path, text: str, layout: _Layout) -> Iterator[NumberedRow]:
    """Yield the rows below the titles, each with one cell for each title."""
    width = len(layout.titles)
    for line, cells in _rows(table, text, layout.delimiter):
        if line <= layout.last_title_line or cells[:width] == layout.titles:
            continue
        if any(cells[width:]):
            raise InputError(
                f"{table}, line {line} has more cells than there are columns. "
                f"Put quotes around a value that holds {layout.delimiter!r}."
            )
        yield line, cells[:width] + [""] * (width - len(cells))


def _with_paths(table: Path, rows: list[NumberedRow], path_column: int) -> Iterator[NumberedRow]:
    for line, cells in rows:
        if cells[path_column]:
            yield line, cells
        else:
            logger.warning(f"Skipping line {line} of {table}: it has no path.")


def _refuse_boxes(table: Path, titles: list[str]) -> None:
    if titles:
        raise InputError(
            f"{table} holds boxes, in {listed(titles, 8)}, and boxes are not read from a CSV. "
            "Export them as YOLO, Pascal VOC or COCO. Or, if each photo has one class, delete "
            "those columns."
        )


def plain_title(title: str) -> str:
    """Normalise a column's title: lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]+", "", title.casefold())


def _detect_layout(table: Path, text: str) -> _Layout:
    """Find the delimiter and the titles. Without any, the columns are path, label and so on."""
    starts = {
        d: list(islice(_rows(table, text, d, strict=False), _MAX_TITLE_ROWS)) for d in _DELIMITERS
    }
    for delimiter, rows in starts.items():
        for line, cells in rows:
            titles = {plain_title(cell) for cell in cells}
            if titles & {*_TITLES["path"]} and titles & {*_TITLES["label"]}:
                return _Layout(delimiter, line, cells)
    for delimiter, rows in starts.items():
        for _, cells in rows[:1]:
            if 2 <= len(cells) <= 4 and os.path.isfile(_resolve_path(table.parent, cells[0])):
                return _Layout(delimiter, 0, [*_TITLES, "split", GROUP][: len(cells)])
    for rows in starts.values():
        _refuse_boxes(table, _untitled_box_columns([cells for _, cells in rows]))
    first = next((cells for _, cells in starts[","]), [])
    problem = (
        f"Its first row is {listed([cell[:40] for cell in first])}" if first else "It is empty"
    )
    raise _NoLabelsError(f"{table} needs columns titled path and label. {problem}.")


def _untitled_box_columns(rows: list[list[str]]) -> list[str]:
    """Look for boxes in a table whose path and label columns were not recognised."""
    rows = [cells for cells in rows if len(cells) == len(rows[0]) > 1]
    if not rows:
        return []
    numbers = [f"column {index}" for index, cell in enumerate(rows[0], 1) if is_number(cell)]
    return box_columns(rows[0], rows[1:], 0) or (numbers if 4 <= len(numbers) <= 8 else [])


def _rows(table: Path, text: str, delimiter: str, *, strict: bool = True) -> Iterator[NumberedRow]:
    """Yield the rows that are not empty, with their line numbers."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        if strict:
            raise InputError(f"{table}, line {reader.line_num}: {error}. Mend that row.") from error


def _find_column(table: Path, titles: list[str], role: str) -> int:
    plain = [plain_title(title) for title in titles]
    names = (role,) if role in plain else _TITLES[role]
    indices = [index for index, title in enumerate(plain) if title in names]
    if len(indices) > 1:
        raise InputError(
            f"In {table}, {listed([titles[index] for index in indices])} could each be the {role}. "
            f"Title one column, and only one, {role!r}."
        )
    return indices[0]


def _resolve_path(folder: Path, name: str) -> Path:
    """Make a path of a cell, allowing for Windows's backslashes and macOS's decomposed accents."""
    name = name.replace("\\", "/").replace("\0", "\ufffd")
    if name.isascii():
        return folder / name
    forms = [folder / name, *(folder / unicodedata.normalize(f, name) for f in ("NFC", "NFD"))]
    return next(filter(os.path.isfile, forms), forms[0])
