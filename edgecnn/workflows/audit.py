"""The `audit` command: find duplicates, outliers and faulty labels before training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgecnn.data.classes import class_problems
from edgecnn.data.findings import ClassCount, Kind, class_counts, findings
from edgecnn.data.photos import Fault, FaultKind, SkippedFile
from edgecnn.data.readers.annotations.faults import faults_by_kind
from edgecnn.data.readers.sources import locate, short_name, with_more_photos
from edgecnn.data.split.exclusions import LeftOut
from edgecnn.locking import holding_locks
from edgecnn.reports.audit import write_audit
from edgecnn.reports.pages import page_path
from edgecnn.results import short_repr
from edgecnn.runs.finding import RUNS
from edgecnn.runs.placing import refuse_among_photos
from edgecnn.runtime.errors import InputError
from edgecnn.settings import TrainSettings
from edgecnn.tasks import task_of
from edgecnn.trainers.families import task_of_model
from edgecnn.trainers.prepare import choose_splits, scan_dataset


@dataclass(frozen=True)
class AuditResult:
    """What an audit found, and the page that shows it."""

    page: Path
    format: str  # of the labels that were read
    photos: int  # readable
    classes: tuple[ClassCount, ...]
    unreadable: tuple[SkippedFile, ...]
    findings: dict[Kind, list[list[str]]]  # sets of paths, below the data's folder
    box_faults: dict[FaultKind, list[Fault]]  # empty for class folders
    left_out: tuple[LeftOut, ...]  # by `train`
    notes: tuple[str, ...]
    problems: tuple[str, ...]  # for which `train` would refuse the data

    def __repr__(self) -> str:
        return short_repr(
            self,
            photos=self.photos,
            classes=len(self.classes),
            left_out=len(self.left_out),
            problems=self.problems,
            page=self.page,
        )


@holding_locks()
def audit(
    data: str | Path,
    settings: TrainSettings | None = None,
    *,
    more_data: Sequence[str | Path] = (),
    out: Path | None = None,
) -> AuditResult:
    """Check and split the photos as `train` would, and write a page of the findings.

    Of `settings`, only the model and those that decide the split apply.
    """
    settings = settings or TrainSettings()
    source = locate(data)
    page = page_path(out, f"audit-{short_name(data)}", source)
    task = task_of_model(settings.model) or task_of(source)
    for other in more_data:
        refuse_among_photos(page, locate(other))
    dataset = with_more_photos(task.read_labels(source), more_data)
    scan, grouped_by = scan_dataset(dataset, settings)
    problems = class_problems(scan.dataset)
    split_result = None
    if not problems:
        try:
            split_result = choose_splits(scan, grouped_by, settings, RUNS)
        except InputError as error:
            problems = [str(error)]
    left_out = split_result.left_out if split_result else {}
    name_of = scan.dataset.name_of
    result = AuditResult(
        page=page,
        format=dataset.format,
        photos=len(scan.dataset.photos),
        classes=tuple(class_counts(scan, split_result)),
        unreadable=scan.dataset.skipped,
        findings={
            kind: [[name_of(photo.path) for photo in files] for files in sets]
            for kind, sets in findings(scan).items()
        },
        box_faults=faults_by_kind(scan.dataset),
        left_out=tuple(
            LeftOut.of(photo.sha256, name_of(photo.path), reason)
            for photo, reason in left_out.items()
        ),
        notes=tuple(split_result.notes if split_result else ()),
        problems=tuple(problems),
    )
    write_audit(page, short_name(data), scan, split_result, problems)
    return result
