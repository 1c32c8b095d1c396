"""edgecnn report"""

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
from edgecnn.storage import writing
from edgecnn.tasks.assessment import Assessment

logger = logging.getLogger(__name__)

_WORKER_WAIT_SECONDS = 20  # a sweep's workers lock its folder only while they save


@dataclass(frozen=True)
class ReportResult:
    report: Path
    comparison: RunsComparison | None = None
    assessment: Assessment | None = None  # of one run, or of a sweep's winner

    def __repr__(self) -> str:
        return short_repr(
            self, report=self.report, grade=self.assessment.grade if self.assessment else None
        )


@holding_locks()
def report(run: Path | None = None, *others: Path, out: Path | None = None) -> ReportResult:
    """Draw a run's or a sweep's page again, or compare several runs. It needs no photos."""
    if run and others:
        runs = [finished_run(path) for path in {p.resolve(): p for p in (run, *others)}.values()]
        for own in runs:
            _follow_labels(own)
        survey, page = compare_runs(runs), page_path(out, "comparison", None)
        write_runs_comparison(page, survey)
        return ReportResult(page, survey)
    if out:
        raise InputError("--out is for a comparison of several runs. Name them, or drop it.")
    if run and SweepFolder(run).exists():
        with writing(run):
            lock_folder(run, _WORKER_WAIT_SECONDS)
        sweep = SweepFolder(run)
        return ReportResult(write_sweep_report(sweep), assessment=assess_winner(sweep))
    finished = run_to_change(run, encoders=True)
    assessment = None
    if finished.record().kind != "encoder":
        rescore(finished)
        assessment = assess_run(finished)
    return ReportResult(write_report(finished), assessment=assessment)


def _follow_labels(run: Run) -> None:
    """A run that is busy or read-only can still be compared, by the scores that it has."""
    try:
        with saving_in(run, run.record()):
            if rescore(run):
                write_report(run)
    except MachineError as error:
        logger.warning(f"Any change to the labels of {run.path} is not shown. {error}")
