"""Photos that have no labels, or whose labels are not wanted."""

from dataclasses import replace
from pathlib import Path

from edgecnn.data.folders import walk_files
from edgecnn.data.hashing import Listed, identify
from edgecnn.data.photos import SPLIT_NAMES, Dataset, Split
from edgecnn.data.tables import read_table

NO_LABEL = ""


def read_unlabelled(source: Path) -> Dataset:
    """Every photo below a folder, or in a CSV. Those in held-out folders keep that side."""
    if not source.is_dir():
        table = read_table(source, needs_labels=False)
        photos = tuple(replace(photo, label=NO_LABEL) for photo in table.photos)
        return replace(table, classes=(NO_LABEL,), photos=photos)
    files = [Listed(path, NO_LABEL, _side(path.relative_to(source))) for path in walk_files(source)]
    return identify(source, [NO_LABEL], files, {})


def _side(path: Path) -> Split | None:
    return next(filter(None, (SPLIT_NAMES.get(name.lower()) for name in path.parts[:-1])), None)
