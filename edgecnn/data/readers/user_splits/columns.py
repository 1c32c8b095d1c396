"""Find the column of a table that gives each row's split, by its title or by its values."""

from collections.abc import Collection, Sequence
from pathlib import Path

from edgecnn.data.photos import Split
from edgecnn.data.readers.user_splits.names import parse_name, side_named, sides_among, words_of
from edgecnn.runtime.errors import InputError
from edgecnn.text import listed

NumberedRow = tuple[int, list[str]]  # its line, and a cell for each column
Sides = list[Split | None]  # one for each row

_SPLIT_TITLES = {"split", "splits", "subset", "partition"}
_FOLD_TITLES = {"fold", "folds", "kfold", "cv"}
_VAGUE_TITLES = {"set", "dataset", "usage"}
_FLAG_WORDS = {"is", "in", "for", "use", "used", "flag"}
_TRUE = {"true", "t", "yes", "y", "1", "1.0", "x"}
_FALSE = {"false", "f", "no", "n", "0", "0.0"}
_EMPTY = {"", "na", "n/a", "nan", "none", "null", "-", "unassigned"}
_ABBREVIATIONS = {"tr": "train", "va": "val", "te": "test", "ts": "test"}
_REMEDY = "Delete it, or add a column titled split with train, val or test in each row."
_MOST_SPLITS = 3


def row_sides(
    table: Path, titles: Sequence[str], rows: Sequence[NumberedRow], taken: Collection[int | None]
) -> Sides:
    """`taken` are the places of the columns that have another job."""
    columns = [
        (title, ["" if cells[place].lower() in _EMPTY else cells[place] for _, cells in rows])
        for place, title in enumerate(titles)
        if place not in taken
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
    words = {*words_of(title)}
    return bool(words & (_SPLIT_TITLES | _FOLD_TITLES | _VAGUE_TITLES)) or _names_two_sides(title)


def _names_two_sides(title: str) -> bool:
    """As train_test and train/val do."""
    return parse_name(title).is_compound


def _sides_of_values(cells: Sequence[str]) -> dict[str, Split]:
    spelled_out = {cell: _ABBREVIATIONS.get(cell.lower(), cell) for cell in {*cells} - {""}}
    sides = sides_among(spelled_out.values())
    return {
        cell: side
        for cell, name in spelled_out.items()
        if (side := side_named(name) if name not in sides else sides[name])
    }


def _names_splits(title: str, cells: Sequence[str]) -> bool:
    sides = _sides_of_values(cells)
    is_flag = bool(parse_name(title).side) and {*map(str.lower, cells)} <= _TRUE | _FALSE | {""}
    if not sides:
        return bool(_SPLIT_TITLES & {*words_of(title)}) and not is_flag
    if is_split_title(title):
        return True
    # Under any other title, a status of "valid" or a note that says "test" makes no split.
    filled = [cell for cell in cells if cell]
    split_names = [sides[cell] for cell in filled if cell in sides]
    if len({*split_names}) > 1:
        return len(split_names) > len(filled) / 2
    # A few values, of which one is "test" or most are "train", are a split in words of its own.
    is_telling = split_names[0] == "test" or split_names.count("train") > len(cells) / 2
    if is_telling and 1 < len({*filled}) <= _MOST_SPLITS:
        return True
    is_a_marker = len(split_names) == len(filled) < len(cells)
    return is_a_marker and "valid" not in map(str.lower, sides)


def _from_names(table: Path, title: str, cells: Sequence[str], lines: Sequence[int]) -> Sides:
    sides = _sides_of_values(cells)
    for line, cell in zip(lines, cells, strict=True):
        if cell and cell not in sides:
            raise InputError(
                f"{table}, line {line}: {cell!r} is not a split. In the column {title!r}, write "
                "train, val or test, or nothing. If it is no split, delete it."
            )
    return [sides.get(cell) for cell in cells]


def _from_flags(table: Path, columns: Sequence[tuple[str, list[str]]]) -> Sides | None:
    """Columns such as is_valid, with true or false in each row."""
    flags: dict[Split, list[bool]] = {}
    for title, cells in columns:
        side, other_words, _ = parse_name(title.removeprefix("is"))
        values = [cell.lower() for cell in cells]
        if not (side and {*other_words} <= _FLAG_WORDS and {*values} <= _TRUE | _FALSE | {""}):
            continue
        is_set = [value in _TRUE for value in values]
        if all(is_set) or not any(is_set):
            continue
        if "valid" in words_of(title) and sum(is_set) > len(is_set) / 2:
            raise InputError(
                f"In {table}, {title!r} is true for most rows, so it could mark either the "
                f"validation photos or the usable ones. {_REMEDY}"
            )
        flags[side] = is_set
    if not flags:
        return None
    unflagged: Split = "test" if "train" in flags and "test" not in flags else "train"
    held_out_first: list[Split] = [side for side in ("test", "val", "train") if side in flags]
    return [
        next((side for side in held_out_first if flags[side][row]), unflagged)
        for row in range(len(columns[0][1]))
    ]


def _holds_codes(title: str, cells: set[str]) -> bool:
    """Such as folds 0 to 4, sets A to C, or any two sets."""
    words = {*words_of(title)}
    values = cells - {""}
    if (words == {"set"} and len(cells) == 2) or (_names_two_sides(title) and len(cells) > 1):
        return True
    if words & _FOLD_TITLES:
        return len(values) > 1 and all(any(map(str.isdigit, v)) or len(v) == 1 for v in values)
    are_codes = 2 <= len(values) <= _MOST_SPLITS and all(len(value) == 1 for value in values)
    return are_codes and bool(words & _VAGUE_TITLES)
