"""Find the column of a table that gives each row's split, by its title or by its values."""

from collections.abc import Collection, Sequence
from pathlib import Path

from edgecnn.data.photos import Split
from edgecnn.data.readers.user_splits.names import parse_name, split_named, splits_among, words_of
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import listed

NumberedRow = tuple[int, list[str]]  # its line, and a cell for each column
RowSplits = list[Split | None]  # one for each row

_SPLIT_TITLES = {"split", "splits", "subset", "partition"}
_FOLD_TITLES = {"fold", "folds", "kfold", "cv"}
_VAGUE_TITLES = {"set", "dataset", "usage"}
_FLAG_WORDS = {"is", "in", "for", "use", "used", "flag"}
_TRUE = {"true", "t", "yes", "y", "1", "1.0", "x"}
_FALSE = {"false", "f", "no", "n", "0", "0.0"}
_EMPTY = {"", "na", "n/a", "nan", "none", "null", "-", "unassigned"}
_ABBREVIATIONS = {"tr": "train", "va": "val", "te": "test", "ts": "test"}
_REMEDY = "Delete it, or add a column titled split with train, val or test in each row."
_MAX_SPLITS = 3


def row_splits(
    table: Path, titles: Sequence[str], rows: Sequence[NumberedRow], taken: Collection[int | None]
) -> RowSplits:
    """Return each row's split, or None for all if no column gives one.

    `taken` holds the indices of the columns that have another job. Raise if a column seems to give
    a split that cannot be followed.
    """
    columns = [
        (
            title,
            [
                "" if cells[column_index].lower() in _EMPTY else cells[column_index]
                for _, cells in rows
            ],
        )
        for column_index, title in enumerate(titles)
        if column_index not in taken
    ]
    columns = [(title, cells) for title, cells in columns if any(cells)]
    titled = [(title, cells) for title, cells in columns if words_of(title) == ["split"]]
    named = titled or [column for column in columns if _names_splits(*column)]
    if named:
        lines = [line for line, _ in rows]
        versions = [_from_names(table, title, cells, lines) for title, cells in named]
        if any(version != versions[0] for version in versions):
            raise InputError(
                f"In {table}, {listed([title for title, _ in named])} give different splits. "
                "Title one column, and only one, 'split'."
            )
        return versions[0]
    if flagged := _from_flags(table, columns):
        return flagged
    for title, cells in columns:
        if _holds_codes(title, {*cells}):
            raise InputError(
                f"{table} has a split in its column {title!r}, but {listed(sorted({*cells}))} do "
                f"not say which photos are for testing. {_REMEDY}"
            )
    return [None for _ in rows]


def is_split_title(title: str) -> bool:
    """Whether a column's title suggests that it holds the split."""
    words = {*words_of(title)}
    return bool(words & (_SPLIT_TITLES | _FOLD_TITLES | _VAGUE_TITLES)) or _names_two_splits(title)


def _names_two_splits(title: str) -> bool:
    """Whether a title is like train_test or train/val."""
    return parse_name(title).is_compound


def _splits_of_values(cells: Sequence[str]) -> dict[str, Split]:
    spelled_out = {cell: _ABBREVIATIONS.get(cell.lower(), cell) for cell in {*cells} - {""}}
    splits = splits_among(spelled_out.values())
    by_cell = {cell: splits.get(name) or split_named(name) for cell, name in spelled_out.items()}
    return {cell: split for cell, split in by_cell.items() if split}


def _names_splits(title: str, cells: Sequence[str]) -> bool:
    """Whether a column's cells are the names of splits."""
    splits = _splits_of_values(cells)
    is_flag = bool(parse_name(title).split) and {*map(str.lower, cells)} <= _TRUE | _FALSE | {""}
    if not splits:
        return bool(_SPLIT_TITLES & {*words_of(title)}) and not is_flag
    if is_split_title(title):
        return True
    # Under any other title, a status of "valid" or a note that says "test" makes no split.
    filled = [cell for cell in cells if cell]
    split_names = [splits[cell] for cell in filled if cell in splits]
    if len({*split_names}) > 1:
        return len(split_names) > len(filled) / 2
    # A few values, of which one is "test" or most are "train", are a split in other words.
    is_telling = split_names[0] == "test" or split_names.count("train") > len(cells) / 2
    if is_telling and 1 < len({*filled}) <= _MAX_SPLITS:
        return True
    is_a_marker = len(split_names) == len(filled) < len(cells)
    return is_a_marker and "valid" not in map(str.lower, splits)


def _from_names(table: Path, title: str, cells: Sequence[str], lines: Sequence[int]) -> RowSplits:
    splits = _splits_of_values(cells)
    for line, cell in zip(lines, cells, strict=True):
        if cell and cell not in splits:
            raise InputError(
                f"{table}, line {line}: {cell!r} is not a split. In the column {title!r}, write "
                "train, val or test, or nothing. If it is no split, delete it."
            )
    return [splits.get(cell) for cell in cells]


def _from_flags(table: Path, columns: Sequence[tuple[str, list[str]]]) -> RowSplits | None:
    """Read the split from true-or-false columns such as is_valid, if there are any."""
    flags: dict[Split, list[bool]] = {}
    for title, cells in columns:
        split, other_words, _ = parse_name(title.removeprefix("is"))
        values = [cell.lower() for cell in cells]
        if not (split and {*other_words} <= _FLAG_WORDS and {*values} <= _TRUE | _FALSE | {""}):
            continue
        is_set = [value in _TRUE for value in values]
        if all(is_set) or not any(is_set):
            continue
        if "valid" in words_of(title) and sum(is_set) > len(is_set) / 2:
            raise InputError(
                f"In {table}, {title!r} is true for most rows, so it could mark either the "
                f"validation photos or the usable ones. {_REMEDY}"
            )
        flags[split] = is_set
    if not flags:
        return None
    unflagged: Split = "test" if "train" in flags and "test" not in flags else "train"
    held_out_first: list[Split] = [split for split in ("test", "val", "train") if split in flags]
    return [
        next((split for split in held_out_first if flags[split][row]), unflagged)
        for row in range(len(columns[0][1]))
    ]


def _holds_codes(title: str, cells: set[str]) -> bool:
    """Whether a column splits the rows by codes, such as folds 0 to 4 or sets A to C."""
    words = {*words_of(title)}
    values = cells - {""}
    if (words == {"set"} and len(cells) == 2) or (_names_two_splits(title) and len(cells) > 1):
        return True
    if words & _FOLD_TITLES:
        return len(values) > 1 and all(any(map(str.isdigit, v)) or len(v) == 1 for v in values)
    are_codes = 2 <= len(values) <= _MAX_SPLITS and all(len(value) == 1 for value in values)
    return are_codes and bool(words & _VAGUE_TITLES)
