"""Which run a command means."""

from pathlib import Path

from edgecnn.runs.folder import Run
from edgecnn.runtime.errors import InputError
from edgecnn.storage import file_sha256
from edgecnn.text import shell_path

RUNS = Path("runs")


def finished_run(path: Path | None, *, encoders: bool = False) -> Run:
    """The given run, or else the newest finished one under ./runs."""
    if path is None:
        records = [(run.record(), run) for run in _all_runs()]
        finished = [(r.finished, run) for r, run in records if r.finished and r.encoder <= encoders]
        if not finished:
            raise InputError(
                f"There is no finished run under ./{RUNS}. Run `edgecnn train DATA` first, "
                "or name the run's folder."
            )
        return max(finished, key=lambda pair: pair[0])[1]
    run = Run(path)
    if not run.exists():
        problem = "is not a run: it has no run.json" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Give a folder that `edgecnn train` wrote.")
    if not run.record().finished:
        raise InputError(f"{path} has not finished training. Continue with `{resume_line(run)}`.")
    if run.record().encoder and not encoders:
        raise InputError(
            f"{path} is an encoder, which knows no classes. Make a classifier of it with "
            f"`edgecnn train DATA --weights {shell_path(path)}`."
        )
    return run


def newest_unfinished_run() -> Run | None:
    unfinished = [run for run in _all_runs() if not run.record().finished]
    return max(unfinished, key=lambda run: run.record().started, default=None)


def run_of_file(path: Path) -> Run | None:
    """The run that exported this file, if the file is still inside it."""
    for parent in (path.parent, *path.resolve().parents[:3]):
        run = Run(parent)
        if run.exists() and run.manifest_file.exists():
            exported = {file.sha256 for export in run.exports() for file in export.files}
            return run if file_sha256(path) in exported else None
    return None


def resume_line(run: Run) -> str:
    command = "run" if run.search() else "pretrain" if run.record().encoder else "train"
    return f"edgecnn {command} --resume --out {shell_path(run.path)}"


def _all_runs() -> list[Run]:
    """A run that does not open is an error here: skipping it could pick the wrong one."""
    return [Run(path.parent) for path in RUNS.glob("*/run.json")]
