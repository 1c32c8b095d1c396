"""edgecnn report"""

from dataclasses import dataclass
from pathlib import Path

from edgecnn.report.run import write_report
from edgecnn.runs.finding import finished_run


@dataclass(frozen=True)
class ReportResult:
    report: Path


def report(run: Path | None = None) -> ReportResult:
    """Draw the run's page again from what the run holds. It needs no photos."""
    return ReportResult(write_report(finished_run(run)))
