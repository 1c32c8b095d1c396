"""Turn what the user typed as DATA into a folder or a file, and read its labels."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgecnn.data.photos import Dataset
from edgecnn.data.readers.archives import unpacked
from edgecnn.data.readers.builtin import NAMED, named_folder
from edgecnn.data.readers.formats import read_classes
from edgecnn.data.readers.label_search import LABEL_SUFFIXES
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import did_you_mean, listed, printable


def locate(data: str | Path) -> Path:
    """Return the folder or file that DATA means, unpacking a zip or fetching a built-in set.

    A folder wins over a built-in data set of the same name.
    """
    path = Path(data).expanduser()
    if path.is_dir() or (path.is_file() and path.suffix.lower() in LABEL_SUFFIXES):
        return path
    if path.suffix.lower() in (".xlsx", ".ods", ".xls", ".numbers"):
        raise InputError(f"{path} is a spreadsheet. Save it as CSV, and give that.")
    if path.is_file() and (path.suffix.lower() == ".zip" or zipfile.is_zipfile(path)):
        return unpacked(path)
    if str(data) in NAMED:
        return named_folder(str(data))
    problem = "is not a folder, a zip or a file of labels" if path.exists() else "does not exist"
    raise InputError(
        f"{path} {problem}.{did_you_mean(str(data), NAMED)} Give a folder with one subfolder of "
        "photos for each class, a zip of one, a CSV or another file of labels, or "
        f"{listed(list(NAMED))}."
    )


def with_more_photos(dataset: Dataset, more_data: Sequence[str | Path]) -> Dataset:
    """Add the photos of further sources to a classifier's. Classes of the same name are one.

    If any source has a split of its own, the others' photos are not used for what it holds out.
    """
    if not more_data:
        return dataset
    if dataset.task != CLASSIFICATION:
        raise InputError(
            "Several sources are for classifiers. For boxes, list them in a data.yaml."
        )
    parts = [dataset, *(read_classes(locate(data)) for data in more_data)]
    # One source may lie inside another.
    by_file = {(p.path.absolute(), p.label): p for part in reversed(parts) for p in part.photos}
    photos = sorted(by_file.values(), key=lambda photo: (photo.sha256, photo.label))
    columns: dict[str, dict[Path, str]] = defaultdict(dict)
    for part in parts:
        for title, values in part.columns.items():
            columns[title] |= values
    # A class whose fetched photos were all moved away leaves an empty folder.
    classes = {*dataset.classes, *(photo.label for photo in photos)}
    return replace(
        dataset,
        classes=tuple(sorted(classes)),
        photos=tuple(photos),
        skipped=tuple(file for part in parts for file in part.skipped),
        columns=dict(columns),
    )


def source_to_store(data: str | Path) -> str:
    """Return the text by which a run finds its data again, from any working directory."""
    path = Path(data).expanduser()
    if path.is_file():  # not through a link, since a CSV's paths start from where it stands
        return printable(str(path.parent.resolve() / path.name))
    return printable(str(path.resolve() if path.is_dir() else data))


def short_name(data: str | Path) -> str:
    """Return a short name for the data that is safe in the name of a run or a page."""
    path = Path(source_to_store(data))
    if path.name == "data.yaml":
        path = path.parent
    return re.sub(r"[^\w.]+", "-", path.stem if path.is_file() else path.name).strip("-")[:40]
