"""Photos that have no labels, or whose labels are not wanted."""

from dataclasses import replace
from pathlib import Path

from edgecnn.data.hashing import ListedFile, identify
from edgecnn.data.photos import Dataset
from edgecnn.data.readers.csv_table import read_table
from edgecnn.data.readers.user_splits.finding import with_user_split
from edgecnn.data.readers.user_splits.list_files import candidate_photos

NO_LABEL = ""


def read_unlabelled(source: Path) -> Dataset:
    """Read every photo below a folder or in a CSV. Held-out photos keep their split."""
    if not source.is_dir():
        table = read_table(source, needs_labels=False)
        photos = tuple(replace(photo, label=NO_LABEL) for photo in table.photos)
        return replace(table, classes=(NO_LABEL,), photos=photos)
    files = [ListedFile(path, NO_LABEL, None) for path in candidate_photos(source)]
    return identify(source, [NO_LABEL], with_user_split(files, source), {})
