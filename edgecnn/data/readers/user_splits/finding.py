"""Give photos the sides that the user's lists, folders or file names give them."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgecnn.data.hashing import ListedFile
from edgecnn.data.photos import SPLITS, Split
from edgecnn.data.readers.user_splits.lists import sides_from_lists
from edgecnn.data.readers.user_splits.paths import sides_from_file_names, sides_from_folders
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.pictures import PHOTO_SUFFIXES
from edgecnn.text import counted

logger = logging.getLogger(__name__)

_MOST_UNLISTED = 0.05  # a few photos may have been added since


def with_user_split(
    files: Sequence[ListedFile], top: Path, table: Path | None = None
) -> list[ListedFile]:
    """Each source in turn gives only the held-out sides that the photos still lack.

    `top` is the data's folder, and `table` the CSV in it that the photos came from, if any.
    """
    files = list(files)
    if not (files and _lacking(files)):
        return files
    listed_sides = sides_from_lists(files, top, _lacking(files), table)
    files = _with_sides(files, listed_sides)
    if _lacking(files):
        files = _with_sides(
            files, sides_from_folders(files, None if table else top, _lacking(files))
        )
    if len(_lacking(files)) == 2:
        files = _with_sides(files, sides_from_file_names(files))
        if len(_lacking(files)) < 2:
            logger.info("Taking the split from the names of the photos' files.")
        elif listed_sides:
            _refuse_unlisted(files, top)
    return files


def _refuse_unlisted(files: Sequence[ListedFile], top: Path) -> None:
    """With a training list and no other, the photos that it leaves out may be the test split."""
    photos = [file for file in files if file.label and file.path.suffix.lower() in PHOTO_SUFFIXES]
    unlisted = [file.path for file in photos if file.split is None]
    if len(unlisted) > _MOST_UNLISTED * len(photos):
        raise InputError(
            f"The list of training photos for {top} leaves out {counted(len(unlisted), 'photo')}, "
            f"such as {unlisted[0]}, and no list says what those are for. Name them in a test.txt "
            "beside it, or move it away."
        )


def _lacking(files: Sequence[ListedFile]) -> set[Split]:
    return {*SPLITS[1:]} - {file.split for file in files}


def _with_sides(files: list[ListedFile], sides: Mapping[Path, Split]) -> list[ListedFile]:
    """A photo only ever moves to a more held-out side."""
    if not sides:
        return files
    allowed = {"train", *_lacking(files)}
    moved = []
    for file in files:
        side = sides.get(file.path)
        moves = (
            side in allowed and side and SPLITS.index(side) >= SPLITS.index(file.split or "train")
        )
        moved.append(file._replace(split=side) if moves else file)
    return moved
