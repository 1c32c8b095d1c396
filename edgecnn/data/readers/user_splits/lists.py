"""Take sides from lists of photos' names, or refuse a list that cannot be followed."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from edgecnn.data.hashing import ListedFile
from edgecnn.data.photos import SPLIT_NAMES, SPLITS, Split
from edgecnn.data.readers.listing import walk_files
from edgecnn.data.readers.user_splits.list_files import (
    JSON_SUFFIXES,
    Entry,
    is_split_file,
    is_surely_a_list,
    lists_in,
    read_entries,
    side_of_list,
)
from edgecnn.data.readers.user_splits.matching import PhotoIndex, folded, parts_of
from edgecnn.data.readers.user_splits.names import parse_name, side_named, sides_among, words_of
from edgecnn.data.readers.user_splits.paths import one_for_each_folder
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.pictures import PHOTO_SUFFIXES
from edgecnn.text import counted, listed

logger = logging.getLogger(__name__)


@dataclass
class _List:
    path: Path
    entries: list[Entry] | None  # None if the file cannot be understood
    photos: dict[Split, set[Path]] = field(default_factory=lambda: defaultdict(set))
    unmatched: list[str] = field(default_factory=list)
    ambiguous: list[tuple[str, list[Path]]] = field(default_factory=list)

    @property
    def match_count(self) -> int:
        return len(self.ambiguous) + sum(map(len, self.photos.values()))


def sides_from_lists(
    files: Sequence[ListedFile], top: Path, wanted: Collection[Split], table: Path | None
) -> dict[Path, Split]:
    """Lists are in `top`, in any folder between it and a photo, or else beside `top`.

    `table` is the CSV that the photos came from, if any. Other CSVs beside it are other data.
    """
    folders = {top}
    for folder in {file.path.parent for file in one_for_each_folder(files)}:
        folders |= {above for above in (folder, *folder.parents) if above.is_relative_to(top)}
    inside = [path for folder in sorted(folders) if folder.is_dir() for path in lists_in(folder)]
    if table:
        inside = [path for path in inside if path != table and _is_named_as_list(path)]
    lists = _matched(inside, files, wanted)
    _refuse_unusable(lists, top)
    if not table and not any(one.match_count for one in lists):
        lists = _lists_beside(top, files, wanted)
    return _sides([one for one in lists if _divides(one, len(files))], len(files))


def _divides(one: _List, photo_count: int) -> bool:
    """A my_test_project.json that names every photo does not."""
    names_all = any(len(photos) == photo_count for photos in one.photos.values())
    return bool(one.match_count) and (is_surely_a_list(one.path) or not names_all)


def _is_named_as_list(path: Path) -> bool:
    return bool(parse_name(path.stem).side) or is_split_file(path)


def _lists_beside(top: Path, files: Sequence[ListedFile], wanted: Collection[Split]) -> list[_List]:
    """They could be about other photos, so they count only if they mostly agree with these."""
    lists = []
    if not parse_name(top.absolute().name).side:  # or else the user has chosen one side already
        with suppress(InputError):  # a folder that may be entered and not listed
            paths = list(filter(_is_named_as_list, lists_in(top.absolute().parent)))
            lists = _matched(paths, files, wanted)
    match_count = sum(one.match_count for one in lists)
    line_count = sum(len(one.entries or ()) for one in lists)
    return lists if match_count >= min(line_count, len(files)) / 2 else []


def _matched(
    paths: list[Path], files: Sequence[ListedFile], wanted: Collection[Split]
) -> list[_List]:
    sides = {path: side_of_list(path) for path in paths}
    settled = sides_among(path.stem for path, side in sides.items() if side)
    sides = {path: settled.get(path.stem, side) for path, side in sides.items()}
    needed = {None, *wanted, *(["train"] if len(wanted) == 2 else [])}
    if not needed & {*sides.values()}:
        return []
    index = PhotoIndex(files)
    # Beside test_1.jpg, test_1.txt is its annotation.
    paths = [path for path in paths if not index.knows(path.stem)]
    # Beside test.txt, cat_test.txt is for one class. Beside train.txt, train_val.txt adds nothing.
    plain = [p for p in paths if side_named(p.stem) and not parse_name(p.stem).is_compound]
    plain_sides = {sides[path] for path in plain}
    return [
        _read(path, sides[path], index)
        for path in paths
        if sides[path] in (None, "train", *wanted)
        if path in plain or sides[path] not in plain_sides
    ]


def _read(path: Path, side: Split | None, index: PhotoIndex) -> _List:
    result = _List(path, read_entries(path, side, index))
    for entry in result.entries or ():
        hints = {*map(folded, entry.cells), *words_of(path.stem)}
        photos = index.best_matches(entry.name, path, hints)
        if len(photos) == 1:
            result.photos[entry.side].add(photos[0])
        elif photos and entry.side != "train":
            result.ambiguous.append((entry.name, photos))
        elif not photos and entry.side != "train":
            result.unmatched.append(entry.name)
    return result


def _refuse_unusable(lists: list[_List], top: Path) -> None:
    """Where one held-out list can be followed, another may well be of photos that are gone."""
    if any(one.ambiguous or one.photos.keys() - {"train"} for one in lists):
        return
    for one in lists:
        if not is_surely_a_list(one.path) or side_named(one.path.stem) == "train":
            continue
        if one.entries is None:
            raise InputError(
                f"{one.path} looks like a split, but cannot be read as one. Give UTF-8 files "
                "train.txt and test.txt with a photo's path on each line, or move it away."
            )
        if not one.unmatched:
            continue
        photos = (path for path in walk_files(top) if path.suffix.lower() in PHOTO_SUFFIXES)
        stems = {folded(path.stem) for path in photos}
        if not any(parts_of(cell)[-1] in stems for entry in one.entries for cell in entry.cells):
            raise InputError(
                f"{one.path} looks like a split, but names none of the photos; its last name is "
                f"{one.unmatched[-1][:80]!r}. Put a photo's path on each line, or move it away."
            )
        logger.warning(f"Ignoring {one.path}: it names none of the labelled photos.")


def _sides(lists: list[_List], photo_count: int) -> dict[Path, Split]:
    """A photo that is in two lists is in the more held-out one."""
    versions: dict[Split, list[set[Path]]] = {side: [] for side in SPLITS}
    for one in lists:
        for name, photos in one.ambiguous[:1]:
            raise InputError(
                f"{one.path} names {name!r}, which could be {photos[0]} or {photos[1]}. "
                "Give each photo's folder too."
            )
        for side, members in one.photos.items():
            if members not in versions[side]:
                versions[side].append(members)
    # A list that only repeats the training list is how some tools say that there is none.
    for side in SPLITS[1:]:
        versions[side] = [members for members in versions[side] if members not in versions["train"]]
    sides = {path: side for side in SPLITS for members in versions[side] for path in members}
    held_out = {path for path, side in sides.items() if side != "train"}
    names = listed([one.path.name for one in lists])
    for side in SPLITS[1:]:
        is_trained_on = any(a & b for a in versions[side] for b in versions["train"])
        if versions[side][1:] and (is_trained_on or len(held_out) == photo_count):
            raise InputError(
                f"{names} in {lists[0].path.parent} give more than one {SPLIT_NAMES[side]} split. "
                "Keep the lists of one split there, and move the others away."
            )
    if held_out:
        logger.info(f"Taking the split from {names} in {lists[0].path.parent}.")
    for one in lists:
        # The first line may be a table's titles.
        missing = [name for name in one.unmatched if one.entries and name != one.entries[0].name]
        if missing and one.path.suffix.lower() not in JSON_SUFFIXES:
            logger.warning(
                f"{one.path} names {counted(len(missing), 'photo')} that the data lacks: "
                f"{listed(missing, 3)}."
            )
    return sides
