"""Put one run's files into another's folder, around the files that the user keeps there."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgecnn.locking import LOCK_FILE
from edgecnn.runs import ownership
from edgecnn.runs.folder import Run
from edgecnn.runtime.files import writing
from edgecnn.storage import remove_files, replacing, set_aside, unused_path, write_record


def replace_run(old: Run, successor: Run) -> None:
    """Delete the old run's files, and move its successor's into their place.

    The successor stays whole until all of it has been copied, and until then the folder reads as
    unfinished. So `--resume` can repeat this after a kill or a full disk.
    """
    record = successor.record()
    ownership.clear(old)
    set_aside(old.record_file)
    write_record(old.record_file, replace(record, finished=None))
    copied = ownership.owned_files(successor)
    _copy_files(copied, successor, old)
    remove_files([successor.record_file, *copied], below=successor.path)
    _move_remains(successor.path, old.path)


def promote(winner: Run, run: Run) -> None:
    """Make a search's run its winner's, and delete the finalists' runs."""
    _copy_files(ownership.owned_files(winner), winner, run)
    remove_files(list(ownership.finalists_files(run)), below=run.search_folder)


def _copy_files(paths: list[Path], source: Run, target: Run) -> None:
    """Copy one run's files into another. The record goes last, as it marks the run finished."""
    owned = {*ownership.owned_files(target)}
    # Each other record goes before the files that it vouches for, in case this is cut short.
    records_first = paths[::-1]
    for path in sorted(records_first, key=lambda path: path == source.record_file):
        copy = target.path / path.relative_to(source.path)
        for parent in path.relative_to(source.path).parents:
            if not (target.path / parent).is_dir():
                set_aside(target.path / parent)
        if copy not in owned:
            set_aside(copy)
        with replacing(copy) as scratch:
            shutil.copy2(path, scratch)


def _move_remains(source: Path, target: Path) -> None:
    """Move what the user put in a successor into the run."""
    with writing(target):
        for path in source.iterdir():
            place = target / path.name
            if path.is_dir() and not path.is_symlink() and place.is_dir():
                _move_remains(path, place)
            elif path.name != LOCK_FILE:
                shutil.move(path, unused_path(place))
    remove_if_empty(source)


def remove_if_empty(folder: Path) -> None:
    """Remove a folder that holds nothing, or only a lock file that a killed command left."""
    with suppress(OSError):
        if [*folder.iterdir()] == [folder / LOCK_FILE]:
            (folder / LOCK_FILE).unlink()
        folder.rmdir()
