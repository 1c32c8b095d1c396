"""Take the split from lists of photos' names, or refuse a list that cannot be followed."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from edgecnn.data.hashing import ListedFile
from edgecnn.data.photos import SPLIT_NAMES, SPLITS, Split
from edgecnn.data.readers.annotations.layout import is_photo, split_of_folders
from edgecnn.data.readers.listing import subfolders, walk_files
from edgecnn.data.readers.user_splits.list_files import (
    JSON_SUFFIXES,
    Entry,
    is_split_file,
    is_surely_a_list,
    lists_in,
    read_entries,
    split_of_list,
)
from edgecnn.data.readers.user_splits.matching import PhotoIndex, folded, parts_of
from edgecnn.data.readers.user_splits.names import parse_name, split_named, splits_among, words_of
from edgecnn.data.readers.user_splits.paths import one_for_each_folder
from edgecnn.runtime.decoding import PHOTO_SUFFIXES
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import counted, listed

logger = logging.getLogger(__name__)


@dataclass
class _PhotoList:
    path: Path
    entries: list[Entry] | None  # None if the file cannot be understood
    photos: dict[Split, set[Path]] = field(default_factory=lambda: defaultdict(set))
    unmatched: list[str] = field(default_factory=list)
    ambiguous: list[tuple[str, list[Path]]] = field(default_factory=list)

    @property
    def match_count(self) -> int:
        return len(self.ambiguous) + sum(map(len, self.photos.values()))


def splits_from_lists(
    files: Sequence[ListedFile], top: Path, wanted: Collection[Split], table: Path | None
) -> dict[Path, Split]:
    """Return the split of each photo that a list names.

    Lists are in `top`, in any folder between it and a photo, or else beside `top`. `table` is the
    CSV that the photos came from, if any. Other CSVs beside it are other data.
    """
    folders = {top}
    for folder in {file.path.parent for file in one_for_each_folder(files)}:
        folders |= {above for above in (folder, *folder.parents) if above.is_relative_to(top)}
    inside = [path for folder in sorted(folders) if folder.is_dir() for path in lists_in(folder)]
    if table:
        inside = [path for path in inside if path != table and _is_named_as_list(path)]
    lists = _read_lists(inside, files, wanted)
    _refuse_unusable(lists, top)
    if not table and not any(photo_list.match_count for photo_list in lists):
        lists = _lists_beside(top, files, wanted)
    return _merge_lists(
        [photo_list for photo_list in lists if _separates_photos(photo_list, len(files))],
        len(files),
    )


def _separates_photos(photo_list: _PhotoList, photo_count: int) -> bool:
    """Whether a list sets photos apart. A my_test_project.json that names all does not."""
    names_all = any(len(photos) == photo_count for photos in photo_list.photos.values())
    return bool(photo_list.match_count) and (is_surely_a_list(photo_list.path) or not names_all)


def _is_named_as_list(path: Path) -> bool:
    return bool(parse_name(path.stem).split) or is_split_file(path)


def _lists_beside(
    top: Path, files: Sequence[ListedFile], wanted: Collection[Split]
) -> list[_PhotoList]:
    """Read the lists next to `top`. They count only if they mostly name these photos."""
    lists = []
    if not parse_name(top.absolute().name).split:  # or else the user has chosen one split already
        with suppress(InputError):  # a folder that may be entered and not listed
            paths = list(filter(_is_named_as_list, lists_in(top.absolute().parent)))
            lists = _read_lists(paths, files, wanted)
    match_count = sum(photo_list.match_count for photo_list in lists)
    line_count = sum(len(photo_list.entries or ()) for photo_list in lists)
    return lists if match_count >= min(line_count, len(files)) / 2 else []


def _read_lists(
    paths: list[Path], files: Sequence[ListedFile], wanted: Collection[Split]
) -> list[_PhotoList]:
    splits = {path: split_of_list(path) for path in paths}
    settled = splits_among(path.stem for path, split in splits.items() if split)
    splits = {path: settled.get(path.stem, split) for path, split in splits.items()}
    needed = {None, *wanted, *(["train"] if len(wanted) == 2 else [])}
    if not needed & {*splits.values()}:
        return []
    index = PhotoIndex(files)
    # Beside test_1.jpg, test_1.txt is its annotation.
    paths = [path for path in paths if not index.knows(path.stem)]
    # Beside test.txt, cat_test.txt is for one class. Beside train.txt, train_val.txt adds nothing.
    plain = [p for p in paths if split_named(p.stem) and not parse_name(p.stem).is_compound]
    plain_splits = {splits[path] for path in plain}
    return [
        _read_list(path, splits[path], index)
        for path in paths
        if splits[path] in (None, "train", *wanted)
        if path in plain or splits[path] not in plain_splits
    ]


def _read_list(path: Path, split: Split | None, index: PhotoIndex) -> _PhotoList:
    result = _PhotoList(path, read_entries(path, split, index))
    in_own_folder = _photos_beside(path, split)
    for entry in result.entries or ():
        hints = {*map(folded, entry.cells), *words_of(path.stem)}
        photos = index.best_matches(in_own_folder.get(entry.name, entry.name), path, hints)
        if len(photos) == 1:
            result.photos[entry.split].add(photos[0])
        elif photos and entry.split != "train":
            result.ambiguous.append((entry.name, photos))
        elif not photos and entry.split != "train":
            result.unmatched.append(entry.name)
    return result


def _photos_beside(path: Path, split: Split | None) -> dict[str, str]:
    """Map the names and ids of the photos in test/, for a test.csv beside it, to their paths.

    A competition numbers its training photos and its unlabelled test photos alike.
    """
    folders = [each for each in subfolders(path.parent) if split_of_folders([each.name]) == split]
    return {
        name: f"{folder.name}/{photo.name}"
        for folder in (folders if split else ())
        for photo in folder.iterdir()
        if is_photo(photo)
        for name in (photo.name, photo.stem)
    }


def _refuse_unusable(lists: list[_PhotoList], top: Path) -> None:
    """Where one held-out list can be followed, another may well be of photos that are gone."""
    if any(photo_list.ambiguous or photo_list.photos.keys() - {"train"} for photo_list in lists):
        return
    for photo_list in lists:
        if not is_surely_a_list(photo_list.path) or split_named(photo_list.path.stem) == "train":
            continue
        if photo_list.entries is None:
            raise InputError(
                f"{photo_list.path} looks like a split, but cannot be read as one. Give "
                "files train.txt and test.txt with a photo's path on each line, or move it away."
            )
        if not photo_list.unmatched:
            continue
        photos = (path for path in walk_files(top) if path.suffix.lower() in PHOTO_SUFFIXES)
        stems = {folded(path.stem) for path in photos}
        if not any(
            parts_of(cell)[-1] in stems for entry in photo_list.entries for cell in entry.cells
        ):
            raise InputError(
                f"{photo_list.path} looks like a split, but names none of the photos; its last "
                f"name is {photo_list.unmatched[-1][:80]!r}. Put a photo's path on each line, or "
                "move it away."
            )
        logger.warning(f"Ignoring {photo_list.path}: it names none of the labelled photos.")


def _merge_lists(lists: list[_PhotoList], photo_count: int) -> dict[Path, Split]:
    """Combine the lists. A photo that is in two of them goes to the more held-out split."""
    versions: dict[Split, list[set[Path]]] = {split: [] for split in SPLITS}
    for photo_list in lists:
        if photo_list.ambiguous:
            name, photos = photo_list.ambiguous[0]
            raise InputError(
                f"{photo_list.path} names {name!r}, which could be {photos[0]} or {photos[1]}. "
                "Give each photo's folder too."
            )
        for split, members in photo_list.photos.items():
            if members not in versions[split]:
                versions[split].append(members)
    # A list that only repeats the training list is how some tools say that there is none.
    for split in SPLITS[1:]:
        versions[split] = [
            members for members in versions[split] if members not in versions["train"]
        ]
    splits = {path: split for split in SPLITS for members in versions[split] for path in members}
    held_out = {path for path, split in splits.items() if split != "train"}
    names = listed([photo_list.path.name for photo_list in lists])
    for split in SPLITS[1:]:
        is_trained_on = any(a & b for a in versions[split] for b in versions["train"])
        if versions[split][1:] and (is_trained_on or len(held_out) == photo_count):
            raise InputError(
                f"{names} in {lists[0].path.parent} give more than one {SPLIT_NAMES[split]} split. "
                "Keep the lists of one split there, and move the others away."
            )
    if held_out:
        logger.info(f"Taking the split from {names} in {lists[0].path.parent}.")
    for photo_list in lists:
        # The first line may be a table's titles.
        missing = [
            name
            for name in photo_list.unmatched
            if photo_list.entries and name != photo_list.entries[0].name
        ]
        if missing and photo_list.path.suffix.lower() not in JSON_SUFFIXES:
            logger.warning(
                f"{photo_list.path} names {counted(len(missing), 'photo')} that the data lacks: "
                f"{listed(missing, 3)}."
            )
    return splits
