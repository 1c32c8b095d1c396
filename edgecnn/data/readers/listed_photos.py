"""What the readers of label files share: find each photo, and give it one class and its split."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from edgecnn.data.hashing import ListedFile, identify
from edgecnn.data.photos import Dataset, Split, as_label
from edgecnn.data.readers.annotations.layout import is_photo, split_of_folders
from edgecnn.data.readers.listing import walk_files
from edgecnn.data.readers.tables import resolve_path
from edgecnn.data.readers.user_splits.finding import with_user_split
from edgecnn.data.readers.user_splits.names import parse_name, splits_among
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import counted, listed


def locate_photos(table: Path, names: Sequence[str]) -> list[Path]:
    """Find the photo that each cell names: by its path, or else by its name or its bare id."""
    paths = [resolve_path(table.parent, name) for name in names]
    if not paths or any(map(os.path.isfile, paths)):
        return paths
    by_name = defaultdict(list)
    for photo in filter(is_photo, walk_files(table.parent)):
        for key in {photo.name, photo.stem, os.path.splitext(photo)[0]}:  # noqa: PTH122
            by_name[as_label(key)].append(photo)
    split = parse_name(table.stem).split or "train"

    def find(name: str, path: Path) -> Path:
        photos = by_name.get(as_label(str(path))) or by_name.get(as_label(name), [])
        # A competition numbers its training photos and its test photos alike.
        own = [p for p in photos if _split_of_photo(p, table.parent) in (None, split)]
        if len(own) > 1:
            raise InputError(
                f"In {table}, {name!r} could be {own[0]} or {own[1]}. Give each photo's path."
            )
        return own[0] if own else photos[0] if len(photos) == 1 else path

    paths = list(map(find, names, paths))
    if not any(map(os.path.isfile, paths)):
        raise InputError(
            f"No file that {table} lists exists; the first would be {paths[0]}. Give paths that "
            "are absolute or relative to the CSV, or the names of photos in a folder beside it."
        )
    return paths


def split_of_table(table: Path, tables: Sequence[Path]) -> Split | None:
    """Return the split that a label file's name or folder gives it, beside the others."""
    if len(tables) == 1:
        return None
    by_name = splits_among(path.stem for path in tables)
    return by_name.get(table.stem) or split_of_folders([table.absolute().parent.name])


def dataset_of(
    root: Path,
    files: list[ListedFile],
    unlabelled: Sequence[tuple[Path, str]],
    columns: Mapping[str, Mapping[Path, str]],
    table: Path,
) -> Dataset:
    """Hash the photos that `table` and its companions list. `unlabelled` has paths and reasons."""
    _refuse_several_labels(files, table)
    if not any(file.split for file in files):
        files = with_user_split(files, root, table)
    dataset = identify(root, (), list(dict.fromkeys(files)), columns)
    # A row of totals, or a note, names no file and so makes no class.
    classes = tuple(sorted({photo.label for photo in dataset.photos}))
    labelled = {file.path for file in files}
    return replace(dataset, classes=classes).without_files(
        [pair for pair in unlabelled if pair[0] not in labelled]
    )


def _split_of_photo(photo: Path, top: Path) -> Split | None:
    return split_of_folders(photo.relative_to(top).parts[:-1])


def _refuse_several_labels(files: Sequence[ListedFile], table: Path) -> None:
    """Refuse a photo that has two rows, or one cell that joins other rows' labels."""
    known = {file.label for file in files}
    parts_of = {label: {*re.split(r"\s*[ ,;|]\s*", label)} for label in known}
    labels: dict[Path, set[str]] = defaultdict(set)
    for path, label, _ in files:
        labels[path] |= parts_of[label] if parts_of[label] <= known else {label}
    if several := [path for path, own in labels.items() if len(own) > 1]:
        raise InputError(
            f"{table} gives {counted(len(several), 'photo')} several labels: "
            f"{listed([path.name for path in several])}. The first has "
            f"{listed(sorted(labels[several[0]]))}. A classifier takes one label for each photo, "
            "so keep one, or give each combination a name of its own."
        )
