"""Read a CSV with a row for each box, whose titles say how the boxes are measured."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from edgecnn.data.readers.annotations.boxes import AnnotatedPhoto, Annotations, box_around
from edgecnn.data.readers.annotations.faults import parse_numbers
from edgecnn.data.readers.annotations.layout import PhotoFinder
from edgecnn.data.readers.listed_photos import split_of_table
from edgecnn.data.readers.tables import Table, open_if_table, plain_title
from edgecnn.data.readers.user_splits.columns import row_splits

_ToCorners = Callable[[float, float, float, float], list[float]]


def _from_corners(*corners: float) -> list[float]:
    return list(corners)


def _from_corner_and_size(x: float, y: float, width: float, height: float) -> list[float]:
    return [x, y, x + width, y + height]


def _from_centre_and_size(x: float, y: float, width: float, height: float) -> list[float]:
    return _from_corner_and_size(x - width / 2, y - height / 2, width, height)


# A bare x and y could be a corner or a centre, so those are not here.
_LAYOUTS: dict[str, _ToCorners] = {
    **dict.fromkeys(
        ("xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "left top right bottom",
         "xtl ytl xbr ybr", "roix1 roiy1 roix2 roiy2"),
        _from_corners,
    ),
    **dict.fromkeys(
        ("bboxx bboxy bboxwidth bboxheight", "xmin ymin w h", "xmin ymin width height",
         "left top width height"),
        _from_corner_and_size,
    ),
    **dict.fromkeys(
        ("xcenter ycenter w h", "xcenter ycenter width height", "cx cy w h", "cx cy bw bh"),
        _from_centre_and_size,
    ),
}  # fmt: skip
_PHOTO_SIZES = ("imagewidth imageheight", "width height")
_ONLY_CLASS = "object"  # of a table that has no column for it
_MOST_IN_FRACTIONS = 1.5


def is_box_table(path: Path) -> bool:
    table = open_if_table(path)
    return bool(table and _layout(table))


def read(files: Sequence[Path], finder: PhotoFinder) -> Annotations:
    """Collect the boxes, in pixels or in fractions. A row without numbers is an empty photo."""
    annotations = Annotations(finder.root)
    for table in filter(None, map(Table.open, files)):
        _add_table(table, files, finder, annotations)
    return annotations.with_classes_in_use()


def _add_table(
    table: Table, files: Sequence[Path], finder: PhotoFinder, annotations: Annotations
) -> None:
    layout = _layout(table)
    assert layout
    box_columns, label_column = _columns(table, layout), table.column("label")
    sizes = (_columns(table, titles) for titles in _PHOTO_SIZES)
    size_columns = next((each for each in sizes if each and each[0] not in box_columns), [])
    rows = [row for row in table.rows() if row[1][table.path_column]]
    taken = {table.path_column, label_column, *box_columns, *size_columns}
    by_photo = defaultdict(list)
    for (_, cells), split in zip(
        rows, row_splits(table.path, table.titles, rows, taken), strict=True
    ):
        by_photo[cells[table.path_column]].append((cells, split))

    def numbers(cells: list[str], columns: list[int]) -> list[float]:
        return parse_numbers((cells[n].replace(",", ".") for n in columns), "a box")

    read = []
    for name, own in by_photo.items():
        with annotations.recording_faults(table.path):
            photo = finder.find(name, table.path)
            boxes = [
                box_around(
                    _ONLY_CLASS if label_column is None else cells[label_column],
                    _LAYOUTS[layout](*numbers(cells, box_columns)),
                )
                for cells, _ in own
                if any(cells[n] for n in box_columns)
            ]
            cells, split = own[0]
            width, height = numbers(cells, size_columns) if boxes and size_columns else (0, 0)
            split = split or split_of_table(table.path, files) or finder.split_of(photo)
            read.append((photo, split, boxes, (width, height)))
    edges = (edge for *_, boxes, _ in read for box in boxes for edge in box.edges)
    in_pixels = max(edges, default=0) > _MOST_IN_FRACTIONS
    annotations.photos += [AnnotatedPhoto(*each[:3], in_pixels, each[3]) for each in read]


def _layout(table: Table) -> str | None:
    return next((titles for titles in _LAYOUTS if _columns(table, titles)), None)


def _columns(table: Table, titles: str) -> list[int]:
    """Return the positions of all these titles, or none."""
    plain = [plain_title(title) for title in table.titles]
    return list(map(plain.index, titles.split())) if {*titles.split()} <= {*plain} else []
