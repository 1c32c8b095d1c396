"""Choose the folder that a command may change, and lock other commands out of it.

Each function here that returns a run has locked it until the workflow ends. An earlier run is
replaced only once its successor, in RUN.replacing, has finished. One lock covers them both.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from edgecnn.file_marks import began_as_own_page
from edgecnn.locking import BusyError, holding_locks, lock_folder
from edgecnn.runs import ownership
from edgecnn.runs.finding import RUNS, finished_run, newest_unfinished_run, resume_command
from edgecnn.runs.folder import Run
from edgecnn.runs.moving import remove_if_empty, replace_run
from edgecnn.runs.records import RunRecord
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.files import writing
from edgecnn.runtime.text import shell_path
from edgecnn.storage import record_or_none, refuse_overwriting, remove_files, set_aside

_SUCCESSOR_SUFFIX = ".replacing"
# Long enough for another benchmark to store its figures and draw the page.
_SAVING_WAIT_SECONDS = 20


def place_run(out: Path | None, data_root: Path, data_name: str, *, force: bool) -> Run:
    """Return the folder to train in. Nothing is written in it yet."""
    if out is None:
        return _run_with_unused_name(data_name, data_root)
    run = Run(out)
    refuse_among_photos(run.path, data_root)
    if run.path.name.endswith(_SUCCESSOR_SUFFIX):
        raise InputError(
            f"A name that ends in {_SUCCESSOR_SUFFIX} is reserved. Choose another --out."
        )
    # Checked before the lock too, so that not even a lock file is put among a user's files.
    _refuse_other_files(run)
    _lock(run)
    if _is_vacant(run):
        return run
    _refuse_other_files(run)
    if not force:
        record = record_or_none(run.record_file, RunRecord)
        remedy = "Choose another --out"
        if record and not record.finished:
            remedy = f"Continue it with `{resume_command(run)}`"
        kind = "run" if record else "damaged run"
        raise InputError(
            f"{run.path} already holds a {kind}. {remedy}, or replace it with --force."
        )
    successor = _successor(run)
    if not (_is_vacant(successor) or ownership.holds_a_run(successor)):
        refuse_overwriting(successor.path, "Move or rename it, since --force trains there.")
    return successor


def refuse_among_photos(path: Path, data_root: Path, option: str = "--out") -> None:
    """Raise if an output path lies inside the photo folder."""
    if path.resolve().is_relative_to(data_root.resolve()):
        raise InputError(
            f"{path} is inside the photo folder {data_root}, which edgecnn never writes to. "
            f"Choose another place with {option}."
        )


def run_to_resume(out: Path | None) -> Run:
    """Return the unfinished run in `out`, or else the newest one under ./runs."""
    run = newest_unfinished_run() if out is None else Run(out)
    if run and (run.exists() or _successor(run).exists()):
        _lock(run)
        if _successor(run).exists() and not _is_outdated(_successor(run)):
            return _successor(run)
    if run is None or not run.exists():
        raise InputError(
            f"There is no unfinished run in {out or f'./{RUNS}'}. Start one without --resume, "
            "or go on from a finished one with `edgecnn export --int8`."
        )
    _refuse_outdated(run)
    if run.record().finished and not _predecessor(run):
        next_command = (
            "train DATA --weights {}" if run.record().kind == "encoder" else "export {} --int8"
        )
        raise InputError(
            f"{run.path} has finished training, so there is nothing to resume. "
            f"Next is `edgecnn {next_command.format(shell_path(run.path))}`."
        )
    return run


def run_to_change(path: Path | None, *, encoders: bool = False) -> Run:
    """Return the given finished run, or else the newest, for a command that adds to it."""
    run = finished_run(None, encoders=encoders) if path is None else Run(path)
    if run.exists() and ownership.holds_a_run(run):
        _lock(run)
    finished_run(run.path, encoders=encoders)
    _refuse_outdated(run)
    page = run.report_file
    if page.exists() and page.stat().st_size and not began_as_own_page(page):
        refuse_overwriting(page, "Move or rename it, since the run's report needs its name.")
    return run


@contextmanager
def saving_in(run: Run, record: RunRecord) -> Iterator[None]:
    """Lock a run just to store figures that were measured without its lock.

    `record` is the run's from before the measuring. A `MachineError` means that the figures are
    sound but cannot be stored: the run is read-only, or another command is changing it.
    """
    with holding_locks():
        try:
            _lock(run, _SAVING_WAIT_SECONDS)
        except BusyError as error:
            raise MachineError(str(error)) from error
        finally:
            if record_or_none(run.record_file, RunRecord) != record:
                raise InputError(
                    f"{run.path} was replaced while it was being measured. Run the command again."
                )
        yield


def settle(run: Run) -> Run:
    """Put a finished run in the place of the one that it replaces, if there is one."""
    old = _predecessor(run)
    if old:
        replace_run(old, run)
    return old or run


def discard(run: Run) -> None:
    """Delete a run and free its name. If other files are in it, its folder is set aside."""
    if not run.path.exists():
        return
    with holding_locks():
        _lock(run)
        remove_files(ownership.owned_files(run), below=run.path)
    if not _is_vacant(run):
        set_aside(run.path)
        return
    remove_if_empty(run.path)


def _lock(run: Run, wait_seconds: float = 0) -> None:
    folder = (_predecessor(run) or _predecessor(Run(run.path.resolve())) or run).path
    with writing(folder):
        lock_folder(folder, wait_seconds)


def _successor(run: Run) -> Run:
    """Return RUN.replacing, in which `--force` trains this run's replacement."""
    path = run.path.resolve() if run.path.is_symlink() or run.path.name in ("", "..") else run.path
    return Run(path.with_name(path.name + _SUCCESSOR_SUFFIX))


def _predecessor(run: Run) -> Run | None:
    """Return the run that this one is to replace, if it is a successor."""
    name = run.path.name.removesuffix(_SUCCESSOR_SUFFIX)
    return Run(run.path.with_name(name)) if name not in ("", run.path.name) else None


def _is_outdated(run: Run) -> bool:
    """Tell whether this is a successor whose place a later run has taken."""
    old = _predecessor(run)
    in_place = record_or_none(old.record_file, RunRecord) if old else None
    return bool(in_place and in_place.started > run.record().started)


def _refuse_outdated(run: Run) -> None:
    if _is_outdated(run):
        raise InputError(
            f"{run.path} is older than the run that it would replace. To go on with it, rename it "
            f"so that it does not end in {_SUCCESSOR_SUFFIX}."
        )


def _refuse_other_files(run: Run) -> None:
    if not (_is_vacant(run) or ownership.holds_a_run(run)):
        raise InputError(f"{run.path} exists and is not a run. Choose a new or empty folder.")


def _is_vacant(run: Run) -> bool:
    """Tell whether it is empty, but for what a file browser or an aborted start leaves."""
    if not run.path.is_dir():
        return not run.path.exists()
    entries = {e for e in run.path.iterdir() if not (e.is_file() and e.name.startswith("."))}
    has_only_first_files = entries <= {run.manifest_file, run.search_file}
    return has_only_first_files and entries <= {*ownership.training_files(run)}


def _run_with_unused_name(data_name: str, data_root: Path) -> Run:
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{data_name}"
    refuse_among_photos(RUNS / stem, data_root)
    for number in itertools.count(1):
        run = Run(RUNS / (stem if number == 1 else f"{stem}-{number}"))
        with suppress(BusyError):  # another command began in the same second
            if not run.path.exists():
                _lock(run)
                if _is_vacant(run):
                    return run
    raise AssertionError
