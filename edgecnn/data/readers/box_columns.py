"""Recognise a table of boxes, which must never be read as one class for each photo."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from operator import lt

from edgecnn.data.readers.user_splits.names import words_of

_CORNER = "[tbul][lr]|(?:top|bottom|upper|lower)(?:left|right)"
_POSITION = f"(?:min|max|cent(?:er|re)|mid|start|end|c|{_CORNER})?"
_END = "(?:min|max)?"
_ACROSS = re.compile(f"(?:b?box)?(?:{_POSITION}x{_POSITION}|left|right|{_END}col{_END})")
_DOWN = re.compile(f"(?:b?box)?(?:{_POSITION}y{_POSITION}|top|bottom|{_END}row{_END})")
_SIZE = re.compile("(?:b|b?box)?(?:w|h|width|height)")
_BOX = re.compile("bbox(?:es)?|b(?:nd|ounding)box(?:es)?|predictionstring")
_NUMBER = r"-?(?:\d+(?:\.\d*)?|\.\d+)(?:e-?\d+)?"
_FOUR_NUMBERS = re.compile(rf"(?:^|[\s\[(]){_NUMBER}(?:[\s,;\[\]()]+{_NUMBER}){{3}}(?:$|[\s,;\])])")
_NAMED_EDGE = re.compile(r"""["'](?:x|y|[xy]_?min|[xy]1|left|top|all_points_[xy])["']\s*:""")
_SAMPLE_ROWS = 200
_MIN_ROWS_OF_CORNERS = 10  # fewer could be in order by chance


def box_columns(titles: Sequence[str], rows: Sequence[list[str]], path_column: int) -> list[str]:
    """Return the titles of the columns that hold boxes. Each row has a cell for each title."""
    others = [column for column in range(len(titles)) if column != path_column]
    columns = (
        _titled_as_boxes(titles, others)
        or [column for column in others if _holds_whole_boxes([row[column] for row in rows])]
        or _varying_for_one_photo(rows, path_column, others)
        or _corner_columns(rows[:_SAMPLE_ROWS], len(titles))
    )
    return [titles[column] or f"column {column + 1}" for column in columns]


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with a decimal point or a decimal comma."""
    return bool(re.fullmatch(_NUMBER, cell.replace(",", ".")))


def _titled_as_boxes(titles: Sequence[str], columns: list[int]) -> list[int]:
    def titled(pattern: re.Pattern[str]) -> set[int]:
        words = {column: words_of(titles[column]) for column in columns}
        return {p for p in columns if any(map(pattern.fullmatch, [*words[p], "".join(words[p])]))}

    geometry = titled(_ACROSS) | titled(_DOWN) | titled(_SIZE)
    has_edges = titled(_ACROSS) and titled(_DOWN) and len(geometry) >= 4
    return sorted(geometry if has_edges else titled(_BOX))


def _holds_whole_boxes(cells: list[str]) -> bool:
    """Whether most cells are like "[10, 20, 30, 40]", or are JSON with an x and a y."""
    with_digits = [cell for cell in cells if any(map(str.isdigit, cell))][:_SAMPLE_ROWS]
    count = sum(bool(_FOUR_NUMBERS.search(c) or _NAMED_EDGE.search(c)) for c in with_digits)
    return count > len(with_digits) / 2


def _corner_columns(rows: Sequence[list[str]], width: int) -> list[int]:
    """Find four adjacent columns whose numbers behave as left, top, right and bottom."""

    def are_edges(starts: Sequence[float], ends: Sequence[float]) -> bool:
        # An age is always less than a file's size too, but their ranges do not overlap.
        return all(map(lt, starts, ends)) and max(starts) > min(ends)

    for first in range(width - 3):
        fours = [cells for row in rows if any(cells := row[first : first + 4])]
        if len(fours) >= _MIN_ROWS_OF_CORNERS and all(map(is_number, chain(*fours))):
            numbers = [[float(cell.replace(",", ".")) for cell in cells] for cells in fours]
            left, top, right, bottom = zip(*numbers, strict=True)
            if are_edges(left, right) and are_edges(top, bottom):
                return list(range(first, first + 4))
    return []


def _varying_for_one_photo(
    rows: Sequence[list[str]], path_column: int, others: list[int]
) -> list[int]:
    """Find four or more columns of numbers that differ between the rows of one photo."""
    rows_by_photo = defaultdict(list)
    for row in rows:
        rows_by_photo[row[path_column]].append(row)
    rows_by_photo.pop("", None)
    varying: set[int] = set()
    for repeats in (group for group in rows_by_photo.values() if group[1:]):
        for column in others:
            cells = {row[column] for row in repeats}
            if len(cells) > 1 and all(map(is_number, cells)):
                varying.add(column)
    return sorted(varying) if len(varying) >= 4 else []
