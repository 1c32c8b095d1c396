"""Give photos the splits that the user's lists, folders or file names state."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgecnn.data.hashing import ListedFile
from edgecnn.data.photos import SPLITS, Split
from edgecnn.data.readers.user_splits.lists import splits_from_lists
from edgecnn.data.readers.user_splits.paths import splits_from_file_names, splits_from_folders
from edgecnn.runtime.decoding import PHOTO_SUFFIXES
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import counted

logger = logging.getLogger(__name__)

_MAX_UNLISTED = 0.05  # a few photos may have been added since


def with_user_split(
    files: Sequence[ListedFile], top: Path, table: Path | None = None
) -> list[ListedFile]:
    """Apply the user's split from lists, then from folders, then from file names.

    Each source gives only the held-out splits that are still missing. `top` is the data's folder,
    and `table` the CSV in it that the photos came from, if any.
    """
    files = list(files)
    if not (files and _missing_splits(files)):
        return files
    listed_splits = splits_from_lists(files, top, _missing_splits(files), table)
    files = _with_splits(files, listed_splits)
    if _missing_splits(files):
        files = _with_splits(
            files, splits_from_folders(files, None if table else top, _missing_splits(files))
        )
    if len(_missing_splits(files)) == 2:
        files = _with_splits(files, splits_from_file_names(files))
        if len(_missing_splits(files)) < 2:
            logger.info("Taking the split from the names of the photos' files.")
        elif listed_splits:
            _refuse_unlisted(files, top)
    return files


def _refuse_unlisted(files: Sequence[ListedFile], top: Path) -> None:
    """With a training list and no other, the photos that it leaves out may be the test split."""
    photos = [file for file in files if file.label and file.path.suffix.lower() in PHOTO_SUFFIXES]
    unlisted = [file.path for file in photos if file.split is None]
    if len(unlisted) > _MAX_UNLISTED * len(photos):
        raise InputError(
            f"The list of training photos for {top} leaves out {counted(len(unlisted), 'photo')}, "
            f"such as {unlisted[0]}, and no list says what those are for. Name them in a test.txt "
            "beside it, or move it away."
        )


def _missing_splits(files: Sequence[ListedFile]) -> set[Split]:
    return {*SPLITS[1:]} - {file.split for file in files}


def _with_splits(files: list[ListedFile], splits: Mapping[Path, Split]) -> list[ListedFile]:
    """Apply the splits that are still missing. A photo only ever becomes more held out."""
    if not splits:
        return files
    allowed = {"train", *_missing_splits(files)}
    updated = []
    for file in files:
        split = splits.get(file.path)
        current = file.split or "train"
        if split and split in allowed and SPLITS.index(split) >= SPLITS.index(current):
            file = file._replace(split=split)
        updated.append(file)
    return updated
