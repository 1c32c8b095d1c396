"""Find and parse files such as test.txt, ImageSets/Main/val.txt and splits.json."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edgecnn.data.photos import Split
from edgecnn.data.readers.listing import files_in, subfolders, walk_files
from edgecnn.data.readers.user_splits.columns import is_split_title, row_splits
from edgecnn.data.readers.user_splits.matching import PhotoIndex, parts_of
from edgecnn.data.readers.user_splits.names import parse_name, split_named, splits_among, words_of
from edgecnn.runtime.decoding import PHOTO_SUFFIXES
from edgecnn.runtime.errors import InputError
from edgecnn.text_files import read_text

TABLE_SUFFIXES = (".csv", ".tsv")
JSON_SUFFIXES = (".json", ".jsonl")

_TEXT_SUFFIXES = (*TABLE_SUFFIXES, ".txt", ".lst", ".list", ".text", *JSON_SUFFIXES, "")
# These are read in case they name photos, but are as often something else.
_DOUBTFUL_SUFFIXES = (".dat", ".data", ".idx", ".index", ".yaml", ".yml")
_UNSUPPORTED_SUFFIXES = (".mat", ".ods", ".parquet", ".xls", ".xlsx")
# A test.npy is seldom a list, but a splits.npy is.
_UNSUPPORTED_SPLIT_SUFFIXES = (".npy", ".npz", ".pickle", ".pkl", ".yaml", ".yml")
_SPLIT_FILE_WORDS = {"split", "splits", "partition", "partitions"}
_LIST_FOLDER = re.compile(
    r"split|list|imageset|^(sets|meta|metadata|labels|annotations)$", re.IGNORECASE
)
_OVERVIEW_NAME = re.compile("(?:meta)?data|datasets?|sets?|meta|manifest|index|info|labels")
_SAMPLE_LINES = 200


class Entry(NamedTuple):
    """One photo in a list."""

    name: str  # of a photo
    split: Split
    cells: list[str]  # all that its line says


def is_list_folder(folder: Path) -> bool:
    """Whether a folder, such as ImageSets or splits, holds lists and no photo."""
    if not _LIST_FOLDER.search(folder.name):
        return False
    has_lists = False
    for path in walk_files(folder):
        if path.suffix.lower() in PHOTO_SUFFIXES:
            return False
        has_lists = has_lists or may_be_list(path)
    return has_lists


def candidate_photos(folder: Path) -> Iterator[Path]:
    """Yield every file below a folder but the lists. One without a suffix may be a photo."""
    for path in walk_files(folder):
        if path.name.lower().endswith(PHOTO_SUFFIXES) or not (path.suffix and may_be_list(path)):
            yield path


def lists_in(folder: Path) -> Iterator[Path]:
    """Yield the files that may be lists, in a folder and in its folders of lists."""
    yield from filter(may_be_list, files_in(folder, but_not=PHOTO_SUFFIXES))
    for below in filter(is_list_folder, subfolders(folder)):
        # Pascal VOC's other folders of lists are for its other tasks.
        main = [path for path in subfolders(below) if path.name.lower() == "main"]
        yield from filter(may_be_list, walk_files(main[0] if main else below))


def may_be_list(path: Path) -> bool:
    """Whether a file's name and suffix suggest that it gives a split."""
    suffix = path.suffix.lower()
    if is_split_file(path):
        return suffix in (*_TEXT_SUFFIXES, *_UNSUPPORTED_SUFFIXES, *_UNSUPPORTED_SPLIT_SUFFIXES)
    if parse_name(path.stem).split:
        return suffix in (*_TEXT_SUFFIXES, *_DOUBTFUL_SUFFIXES, *_UNSUPPORTED_SUFFIXES)
    if _OVERVIEW_NAME.fullmatch(path.stem.lower()):
        return suffix in (*TABLE_SUFFIXES, *JSON_SUFFIXES, ".txt")
    return suffix in TABLE_SUFFIXES


def is_split_file(path: Path) -> bool:
    """Whether its name says that it holds all the splits, as train_test_split.txt does."""
    name = parse_name(path.stem)
    says_split = bool(_SPLIT_FILE_WORDS & {*words_of(path.stem)})
    return not split_of_list(path) and (says_split or name.is_compound)


def split_of_list(path: Path) -> Split | None:
    """Return the split that a list's name gives. An eval_partition.txt holds every split."""
    return None if {"eval", "partition"} <= {*words_of(path.stem)} else parse_name(path.stem).split


def is_surely_a_list(path: Path) -> bool:
    """Whether its name leaves so little doubt that an unreadable one must be refused."""
    is_doubtful = path.suffix.lower() in _DOUBTFUL_SUFFIXES
    return is_split_file(path) or (bool(split_named(path.stem)) and not is_doubtful)


def read_entries(path: Path, split: Split | None, index: PhotoIndex) -> list[Entry] | None:
    """Parse a list, or return None if it cannot be understood. `split` is from its name."""
    suffix = path.suffix.lower()
    if suffix not in (*_TEXT_SUFFIXES, *(_DOUBTFUL_SUFFIXES if split else ())):
        return None
    try:
        text = read_text(path)
        if suffix in JSON_SUFFIXES:
            documents = text.strip().split("\n") if suffix == ".jsonl" else [text]
            return list(_json_entries([*map(json.loads, documents)], split)) or None
    except (ValueError, RecursionError, InputError):
        return None
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not lines:
        return []
    if split and (names := _names_sharing_lines(lines, index)):
        return [Entry(name, split, [name]) for name in names]
    rows, name_column = _rows_and_name_column(lines, index)
    if not split:
        return _table_entries(path, rows, name_column, index)
    # A train_val.csv may have a column that separates the two.
    separated = (
        _table_entries(path, rows, name_column, index)
        if parse_name(path.stem).is_compound
        else None
    )
    return separated or [Entry(cells[name_column], split, cells) for cells in rows]


def _names_sharing_lines(lines: list[str], index: PhotoIndex) -> list[str]:
    """Read several names on a line, as in "a.jpg, b.jpg". Return none if each line has one."""
    for separator in (r"[,;\t]", r"[,;\s]"):
        cells = (cell for line in lines for cell in re.split(separator, line))
        names = [name for cell in cells if (name := cell.strip("[]{}\"' "))]
        # In a list of several lines, a bare number beside a name is its class.
        if len(lines) == 1 or all(name.lower().endswith(PHOTO_SUFFIXES) for name in names):
            stems = {parts_of(name)[-1] for name in names if index.knows(name)}
            if len(stems) > len(lines):
                return names
    return []


def _table_entries(
    path: Path, rows: list[list[str]], name_column: int, index: PhotoIndex
) -> list[Entry] | None:
    """Read a table in which one column has the names, and another the splits."""
    if not any(index.knows(cells[name_column]) for cells in rows):
        return None
    has_titles = not index.knows(rows[0][name_column])
    titles = rows[0] if has_titles else ["" for _ in rows[0]]
    numbered = list(enumerate(rows, 1))[has_titles:]
    # A class may be called "train" or "test".
    columns = enumerate(zip(*rows[has_titles:], strict=True))
    class_columns = {number for number, cells in columns if index.are_classes(cells)}
    splits = row_splits(path, titles, numbered, {name_column, *class_columns})
    entries = zip(numbered, splits, strict=True)
    return [
        Entry(cells[name_column], split, cells) for (_, cells), split in entries if split
    ] or None


def _json_entries(value: object, split: Split | None) -> Iterator[Entry]:
    """Yield each string as a name, in the split that the file, a key or a field gives."""
    if isinstance(value, list):
        for item in value:
            yield from _json_entries(item, split)
    elif isinstance(value, dict):
        texts = {key: item for key, item in value.items() if isinstance(item, str)}
        stated = {key: named for key, text in texts.items() if (named := split_named(text))}
        if field := next(filter(is_split_title, stated), None):
            others = [text for key, text in texts.items() if key != field]
            names = [text for text in others if text.lower().endswith(PHOTO_SUFFIXES)] or others
            yield from (Entry(name, stated[field], others) for name in names)
            value = {key: item for key, item in value.items() if key not in texts}
            split = stated[field]
        elif not split and len({*stated.values()}) > 1:  # each key is a name
            yield from (Entry(key, named, [key]) for key, named in stated.items())
            return
        splits = splits_among(value)
        splits = {} if split and len({*splits.values()}) < 2 else splits
        for key, item in value.items():
            yield from _json_entries(item, splits.get(key, split))
    elif isinstance(value, str) and split:
        yield Entry(value, split, [value])


def _rows_and_name_column(lines: list[str], index: PhotoIndex) -> tuple[list[list[str]], int]:
    """Choose the delimiter and the column that give the most known photos.

    A name can have a label after it or a number before it, and can hold spaces or commas.
    """

    def score(choice: tuple[str, int]) -> tuple[bool, int, bool]:
        delimiter, name_column = choice
        names = [cells[name_column] for cells in samples[delimiter]]
        known = [name for name in names if index.knows(name)]
        are_row_numbers = names[-2:] in ([str(n - 2), str(n - 1)] for n in (count, count - 1))
        has_suffixes = any(name.lower().endswith(PHOTO_SUFFIXES) for name in known)
        return has_suffixes, len({*known}), not are_row_numbers

    count = len(lines[:_SAMPLE_LINES])
    delimiters = (",", ";", "\t", "|", "none", "last space", "first space", " ")
    samples = {delimiter: _cells(lines[:count], delimiter) for delimiter in delimiters}
    # The first of equals wins, so real delimiters come before the whole line.
    choices = [
        (delimiter, name_column)
        for delimiter, rows in samples.items()
        for name_column in range(len(rows[0]))
        if delimiter == "none" or len(rows[0]) > 1
    ]
    delimiter, name_column = max(choices, key=score)
    return _cells(lines, delimiter), name_column


def _cells(lines: list[str], delimiter: str) -> list[list[str]]:
    """Cut the lines into rows of equal length."""
    rows = [[line] for line in lines]
    if delimiter == "last space":
        rows = [line.rsplit(maxsplit=1) for line in lines]
    elif delimiter == "first space":
        rows = [line.split(maxsplit=1) for line in lines]
    elif delimiter != "none":
        with suppress(csv.Error):
            rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    width = max(map(len, rows))
    return [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in rows]
