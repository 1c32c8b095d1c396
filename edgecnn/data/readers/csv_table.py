"""Read labels from a CSV of photos and their classes."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgecnn.data.hashing import ListedFile
from edgecnn.data.photos import SPLIT_NAMES, Dataset, Split, as_label
from edgecnn.data.readers.box_columns import box_columns, is_number
from edgecnn.data.readers.listed_photos import dataset_of, locate_photos, split_of_table
from edgecnn.data.readers.listing import files_in
from edgecnn.data.readers.tables import GROUP, Table, first_rows, open_if_table, plain_title
from edgecnn.data.readers.user_splits.columns import NumberedRow, is_split_title, row_splits
from edgecnn.data.readers.user_splits.names import parse_name, split_named, splits_among
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import listed
from edgecnn.text_files import read_text

logger = logging.getLogger(__name__)


class _NoLabelsError(InputError):
    pass


@dataclass
class _Content:
    files: list[ListedFile] = field(default_factory=list)
    unlabelled: list[tuple[Path, str]] = field(default_factory=list)
    columns: dict[str, dict[Path, str]] = field(default_factory=dict)


def is_label_table(path: Path) -> bool:
    """A competition's sample_submission.csv has a label for every photo, and all are made up."""
    table = None if "submission" in path.stem.lower() else open_if_table(path)
    return bool(table and _label_column(table) is not None)


def read(root: Path, files: Sequence[Path]) -> Dataset:
    """Read the one table among these, or the training split's with those for the other splits."""
    training = [path for path in files if split_of_table(path, files) in (None, "train")]
    first, *rivals = [p for p in training if split_of_table(p, files)] or training or files
    if rivals:
        names = [path.name for path in (first, *rivals)]
        raise InputError(f"{root} has several tables of labels: {listed(names)}. Give one.")
    elsewhere = [path for path in files if path.parent != first.parent and path not in training]
    return read_table(first, elsewhere=[(split_of_table(p, files), p) for p in elsewhere])


def read_table(
    table: Path,
    *,
    needs_labels: bool = True,
    elsewhere: Sequence[tuple[Split | None, Path]] = (),
) -> Dataset:
    """Read and hash the photos of a CSV, whose paths are relative to the file.

    A train.csv brings the val.csv and test.csv beside it, and those that are `elsewhere`.
    """
    content = _read_content(table, needs_labels)
    files = content.files
    if not any(file.split in ("val", "test") for file in files):
        for split, path in (*_held_out_tables(table), *elsewhere):
            try:
                held_out = _read_content(path, needs_labels)
            except _NoLabelsError:  # it may still be a list of names
                continue
            logger.info(f"Taking the {SPLIT_NAMES[split or 'train']} photos from {path}.")
            files += [file._replace(split=split) for file in held_out.files]
            content.unlabelled += held_out.unlabelled
            for title, cells in held_out.columns.items():
                content.columns.setdefault(title, {}).update(cells)
    return dataset_of(table.parent, files, content.unlabelled, content.columns, table)


def _held_out_tables(table: Path) -> Iterator[tuple[Split, Path]]:
    """Yield the tables beside a training table that are named like it."""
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
            yield split, path


def _label_column(table: Table) -> int | None:
    """Find it by its title. In a table of two columns it is the other one, such as `has_cactus`."""
    titled = table.column("label")
    if titled is None and len(table.titles) == 2:
        other = 1 - table.path_column
        return None if is_split_title(table.titles[other]) else other
    return titled


def _read_content(path: Path, needs_labels: bool) -> _Content:
    table = Table.open(path)
    label_column = _label_column(table) if table else None
    if not table or label_column is None:
        raise _no_titles_error(path)
    titles, path_column = table.titles, table.path_column
    rows = list(table.rows())
    if needs_labels:
        _refuse_boxes(path, box_columns(titles, [cells for _, cells in rows], path_column))
    rows = list(_with_paths(path, rows, path_column))
    for line, cells in rows:
        # A cell may hold a quoted newline, but one that has swallowed the next row is a slip.
        if any(table.delimiter in cells[n].partition("\n")[2] for n in (path_column, label_column)):
            raise InputError(f"{path}: a quote above line {line} is not closed. Mend that row.")
    if not rows or (needs_labels and not any(cells[label_column] for _, cells in rows)):
        raise _NoLabelsError(
            f"{path} lists no labelled photo. Add a row for each, below the titles."
        )
    splits = row_splits(path, titles, rows, {path_column, label_column})
    photos = locate_photos(path, [cells[path_column] for _, cells in rows])
    content = _Content(columns={title: {} for title in titles if title})
    for (line, cells), split, photo in zip(rows, splits, photos, strict=True):
        label = re.sub(r"\s*\n\s*", " ", cells[label_column])
        if needs_labels and not label:
            content.unlabelled.append((photo, f"line {line} gives it no label"))
            continue
        content.files.append(ListedFile(photo, as_label(label if needs_labels else ""), split))
        for title, cell in zip(titles, cells, strict=True):
            # A group column that gave the split would make all training photos one group.
            if title and cell and not (plain_title(title) == GROUP and split and split_named(cell)):
                content.columns[title][photo] = as_label(cell)
    return content


def _with_paths(table: Path, rows: list[NumberedRow], path_column: int) -> Iterator[NumberedRow]:
    for line, cells in rows:
        if cells[path_column]:
            yield line, cells
        else:
            logger.warning(f"Skipping line {line} of {table}: it has no path.")


def _refuse_boxes(table: Path, titles: list[str]) -> None:
    if titles:
        raise InputError(
            f"{table} holds boxes, in {listed(titles, 8)}, and its titles do not say how they are "
            "measured. Give it the columns filename, class, xmin, ymin, xmax and ymax. Or, if each "
            "photo has one class, delete those columns."
        )


def _no_titles_error(table: Path) -> InputError:
    starts = first_rows(read_text(table))
    for rows in starts.values():
        _refuse_boxes(table, _untitled_box_columns([cells for _, cells in rows]))
    first = next((cells for _, cells in starts[","]), [])
    problem = (
        f"Its first row is {listed([cell[:40] for cell in first])}" if first else "It is empty"
    )
    return _NoLabelsError(f"{table} needs columns titled path and label. {problem}.")


def _untitled_box_columns(rows: list[list[str]]) -> list[str]:
    """Look for boxes in a table whose path and label columns were not recognised."""
    rows = [cells for cells in rows if len(cells) == len(rows[0]) > 1]
    if not rows:
        return []
    numbers = [f"column {index}" for index, cell in enumerate(rows[0], 1) if is_number(cell)]
    return box_columns(rows[0], rows[1:], 0) or (numbers if 4 <= len(numbers) <= 8 else [])
