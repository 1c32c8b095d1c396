"""`edgecnn report`: draw a page again from what is stored, or compare runs."""

import logging
from dataclasses import dataclass
from pathlib import Path

from edgecnn.locking import holding_locks, lock_folder
from edgecnn.reports.pages import page_path
from edgecnn.reports.run import write_report
from edgecnn.reports.runs_comparison import RunsComparison, compare_runs, write_runs_comparison
from edgecnn.reports.sweep import write_sweep_report
from edgecnn.results import short_repr
from edgecnn.runs.assessment import assess_run, assess_winner
from edgecnn.runs.finding import finished_run
from edgecnn.runs.folder import Run
from edgecnn.runs.placing import run_to_change, saving_in
from edgecnn.runs.rescoring import rescore
from edgecnn.runs.sweeps import SweepFolder
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.files import writing
from edgecnn.tasks.assessment import Assessment

logger = logging.getLogger(__name__)

_WORKER_WAIT_SECONDS = 20  # a sweep's workers lock its folder only while they save


@dataclass(frozen=True)
class ReportResult:
    """The page that was written, and what the terminal shows of it."""

    report: Path
    comparison: RunsComparison | None = None
    assessment: Assessment | None = None  # of one run, or of a sweep's winner

    def __repr__(self) -> str:
        return short_repr(
            self, report=self.report, grade=self.assessment.grade if self.assessment else None
        )


@holding_locks()
def report(
    run: str | Path | None = None, *others: str | Path, out: str | Path | None = None
) -> ReportResult:
    """Draw a run's or a sweep's page again, or compare several runs. It needs no photos."""
    if run and others:
        return _compare([Path(path) for path in (run, *others)], Path(out) if out else None)
    if out:
        raise InputError("--out is for a comparison of several runs. Name them, or drop it.")
    folder = Path(run) if run else None
    if folder and SweepFolder(folder).exists():
        with writing(folder):
            lock_folder(folder, _WORKER_WAIT_SECONDS)
        sweep = SweepFolder(folder)
        return ReportResult(write_sweep_report(sweep), assessment=assess_winner(sweep))
    finished = run_to_change(folder, encoders=True)
    assessment = None
    if finished.record().kind != "encoder":
        rescore(finished)
        assessment = assess_run(finished)
    return ReportResult(write_report(finished), assessment=assessment)


def _compare(paths: list[Path], out: Path | None) -> ReportResult:
    distinct_paths = {path.resolve(): path for path in paths}.values()
    runs = [finished_run(path) for path in distinct_paths]
    for run in runs:
        _rescore_if_possible(run)
    comparison = compare_runs(runs)
    page = page_path(out, "comparison", None)
    write_runs_comparison(page, comparison)
    return ReportResult(page, comparison)


def _rescore_if_possible(run: Run) -> None:
    """Follow any change of labels. A busy or read-only run is compared by its stored scores."""
    try:
        with saving_in(run, run.record()):
            if rescore(run):
                write_report(run)
    except MachineError as error:
        logger.warning(f"Any change to the labels of {run.path} is not shown. {error}")
