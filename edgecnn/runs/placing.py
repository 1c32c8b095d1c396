"""Where a new run goes. An earlier run is replaced only once its successor has finished."""

import itertools
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from edgecnn.runs.finding import RUNS, newest_unfinished_run, resume_line
from edgecnn.runs.folder import Run
from edgecnn.runtime.errors import InputError
from edgecnn.storage import writing
from edgecnn.text import shell_path

_SUCCESSOR_SUFFIX = ".replacing"


def place_run(out: Path | None, data_root: Path, subject: str, *, force: bool) -> Run:
    """The folder to train in. Nothing is written yet."""
    run = Run(out or _unused_name(subject))
    refuse_among_photos(run.path, data_root)
    if run.path.name.endswith(_SUCCESSOR_SUFFIX):
        raise InputError(
            f"A name that ends in {_SUCCESSOR_SUFFIX} is reserved. Choose another --out."
        )
    if run.exists() and not force:
        remedy = "Choose another --out"
        if not run.record().finished:
            remedy = f"Continue it with `{resume_line(run)}`"
        raise InputError(f"{run.path} already holds a run. {remedy}, or replace it with --force.")
    if run.exists():
        return _successor(run)
    if run.path.exists() and not (run.path.is_dir() and _holds_no_results(run)):
        raise InputError(f"{run.path} exists and is not a run. Choose a new or empty folder.")
    return run


def refuse_among_photos(path: Path, data_root: Path, option: str = "--out") -> None:
    if path.resolve().is_relative_to(data_root.resolve()):
        raise InputError(
            f"{path} is inside the photo folder {data_root}, which edgecnn never writes to. "
            f"Choose another place with {option}."
        )


def run_to_resume(out: Path | None) -> Run:
    run = newest_unfinished_run() if out is None else Run(out)
    if run and out and _successor(run).exists():
        return _successor(run)
    if run is None or not run.exists():
        raise InputError(
            f"There is no unfinished run in {out or f'./{RUNS}'}. Start one without --resume, "
            "or go on from a finished one with `edgecnn export --int8`."
        )
    if run.record().finished and not run.path.name.endswith(_SUCCESSOR_SUFFIX):
        following = "train DATA --weights {}" if run.record().encoder else "export {} --int8"
        raise InputError(
            f"{run.path} has finished training, so there is nothing to resume. "
            f"Next is `edgecnn {following.format(shell_path(run.path))}`."
        )
    return run


@contextmanager
def training_in(run: Run) -> Iterator[None]:
    """Keep a second process out. The system drops the lock if this one is killed."""
    import filelock  # not in a board's light install

    lock = filelock.FileLock(run.lock_file, blocking=False)
    with writing(run.path):
        run.path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout as error:
            raise InputError(
                f"Another process is training in {run.path}. Wait for it, or choose another --out."
            ) from error
    try:
        yield
    finally:
        lock.release()


def settle(run: Run) -> Run:
    """Move a finished run into the place of the one that it replaces, if there is one."""
    if not run.path.name.endswith(_SUCCESSOR_SUFFIX):
        return run
    old = Run(run.path.with_name(run.path.name.removesuffix(_SUCCESSOR_SUFFIX)))
    with writing(old.path), tempfile.TemporaryDirectory(dir=old.path.parent) as bin_:
        if old.exists():
            for entry in [entry for entry in old.path.iterdir() if not old.owns(entry)]:
                shutil.move(entry, run.path / entry.name)
            old.path.rename(Path(bin_, "replaced"))
        run.path.rename(old.path)
    return old


def promote(winner: Run, run: Run) -> None:
    """Make a search's run its winner's. The record goes last, as it marks the run finished."""
    with writing(run.path):
        ignored = shutil.ignore_patterns(run.record_file.name, run.start_file.name)
        shutil.copytree(winner.path, run.path, ignore=ignored, dirs_exist_ok=True)
        winner.record_file.replace(run.record_file)
        for finalist in set(run.search_folder.iterdir()) - {run.teacher.path}:
            shutil.rmtree(finalist)


def _successor(run: Run) -> Run:
    path = run.path.resolve() if run.path.is_symlink() or run.path.name in ("", "..") else run.path
    return Run(path.with_name(path.name + _SUCCESSOR_SUFFIX))


def _holds_no_results(run: Run) -> bool:
    """Empty, but for what a start that was cut short, or a file browser, leaves."""
    return all(
        entry.is_file()
        and (entry.name.startswith(".") or entry in (run.manifest_file, run.search_file))
        for entry in run.path.iterdir()
    )


def _unused_name(subject: str) -> Path:
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{subject}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(RUNS / name for name in names if not (RUNS / name).exists())
