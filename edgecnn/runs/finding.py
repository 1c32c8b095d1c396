"""Find the run that a command means."""

import logging
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from edgecnn.runs.exports import Export
from edgecnn.runs.folder import Run
from edgecnn.runs.ownership import export_records, holds_a_run
from edgecnn.runs.records import RunRecord
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import shell_path
from edgecnn.storage import file_sha256, read_record

logger = logging.getLogger(__name__)

RUNS = Path("runs")


def finished_run(path: Path | None, *, encoders: bool = False) -> Run:
    """Return the run at `path`, or else the newest finished one under ./runs.

    Raise unless it has finished training. A pretrained encoder counts only with `encoders`.
    """
    if path is None:
        newest = _newest(
            lambda record: record.finished if encoders or record.kind != "encoder" else None
        )
        if not newest:
            raise InputError(
                f"There is no finished run under ./{RUNS}. Run `edgecnn train DATA` first, "
                "or name the run's folder."
            )
        return newest
    run = Run(path)
    if not run.exists():
        problem = "is not a run: it has no run.json" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Give a folder that `edgecnn train` wrote.")
    if not run.record().finished:
        raise InputError(
            f"{path} has not finished training. Continue with `{resume_command(run)}`."
        )
    if run.record().kind == "encoder" and not encoders:
        raise InputError(
            f"{path} is an encoder, which knows no classes. Make a classifier of it with "
            f"`edgecnn train DATA --weights {shell_path(path)}`."
        )
    return run


def newest_unfinished_run() -> Run | None:
    """Return the run under ./runs that was started last and has not finished."""
    return _newest(lambda record: None if record.finished else record.started)


def run_of_file(path: Path) -> Run | None:
    """Return the run that exported this file, if the file is still inside it."""
    for parent in (path.parent, *path.resolve().parents[:3]):
        run = Run(parent)
        if run.exists() and run.manifest_file.exists():
            records = export_records(run)
            exports = [export for export in records.values() if export]
            if file_sha256(path) in {file.sha256 for export in exports for file in export.files}:
                return run
            # A damaged record may be this file's, and without its run it could be scored on
            # photos that it has seen.
            for record_file, export in records.items():
                if export is None and (record_file.parent / path.name).exists():
                    read_record(record_file, Export)
            return None
    return None


def runs_in(folder: Path) -> tuple[dict[Run, RunRecord], dict[Run, InputError]]:
    """Return the runs that open, and why each of the others does not.

    Other tools write a run.json too. Their folders are in neither.
    """
    records = {}
    failures = {}
    for run in (Run(path.parent) for path in sorted(folder.glob("*/run.json"))):
        try:
            records[run] = run.record()
        except InputError as error:
            if holds_a_run(run):
                failures[run] = error
    return records, failures


def resume_command(run: Run) -> str:
    """Return the command line that continues an unfinished run."""
    if run.search():
        command = "run"
    elif run.record().kind == "encoder":
        command = "pretrain"
    else:
        command = "train"
    return f"edgecnn {command} --resume --out {shell_path(run.path)}"


def _newest(time_of: Callable[[RunRecord], datetime | None]) -> Run | None:
    """Return the run under ./runs with the latest time, among those that open and have one."""
    records, failures = runs_in(RUNS)
    times = {run: time for run, record in records.items() if (time := time_of(record))}
    newest = max(times, key=times.__getitem__, default=None)
    for error in failures.values():
        if newest is None:
            raise error
        logger.warning(f"Using {newest.path}, the newest run that opens. {error}")
    return newest
