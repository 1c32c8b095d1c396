"""Read a table with a column of 0 or 1 for each class, such as Roboflow's _classes.csv."""

from collections.abc import Sequence
from pathlib import Path

from edgecnn.data.hashing import ListedFile
from edgecnn.data.photos import Dataset, as_label
from edgecnn.data.readers.listed_photos import dataset_of, locate_photos, split_of_table
from edgecnn.data.readers.tables import Table, open_if_table

_VALUES = {"0": False, "0.0": False, "1": True, "1.0": True}
_NO_CLASS = "Unlabeled"  # Roboflow's column for the photos that have none


def is_one_hot(path: Path) -> bool:
    table = open_if_table(path)
    if not table or len(table.titles) < 3 or "submission" in path.stem.lower():
        return False
    rows = [_class_cells(table, cells) for _, cells in table.rows()]
    return bool(rows) and all(_VALUES.keys() >= {*row.values()} for row in rows)


def read(root: Path, files: Sequence[Path]) -> Dataset:
    listed, unlabelled = [], []
    for table in filter(None, map(Table.open, files)):
        split = split_of_table(table.path, files)
        rows = list(table.rows())
        paths = locate_photos(table.path, [cells[table.path_column] for _, cells in rows])
        for path, (line, cells) in zip(paths, rows, strict=True):
            marked = [name for name, cell in _class_cells(table, cells).items() if _VALUES[cell]]
            labels = [as_label(name) for name in marked if name != _NO_CLASS]
            listed += [ListedFile(path, label, split) for label in labels]
            if not labels:
                unlabelled.append((path, f"line {line} gives it no class"))
    return dataset_of(root, listed, unlabelled, {}, files[0])


def _class_cells(table: Table, cells: list[str]) -> dict[str, str]:
    pairs = enumerate(zip(table.titles, cells, strict=True))
    return {title: cell for index, (title, cell) in pairs if title and index != table.path_column}
