"""`edgecnn train`: train a classifier or a detector, or resume a run that was stopped."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgecnn.data.photos import SPLITS, Split
from edgecnn.data.samples import Splits
from edgecnn.extras import require_training
from edgecnn.locking import holding_locks
from edgecnn.reports.run import write_report
from edgecnn.results import short_repr
from edgecnn.runs.assessment import assess_run
from edgecnn.runs.finding import resume_command
from edgecnn.runs.folder import Run
from edgecnn.runs.photos import find_splits
from edgecnn.runs.placing import run_to_resume, settle
from edgecnn.runs.records import History
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import counted, listed
from edgecnn.runtime.timing import Latency
from edgecnn.settings import ResolvedTraining, TrainSettings
from edgecnn.tasks.assessment import Assessment
from edgecnn.tasks.scores import Scores
from edgecnn.trainers.families import (
    choose_model_and_size,
    open_trainer,
    resolve_training,
    task_of_model,
    tune_on_validation,
)
from edgecnn.trainers.lifecycle import (
    NewRun,
    check_same_sources,
    record_for_resuming,
    resume_run,
    start_run,
)
from edgecnn.trainers.parents import check_same_parent_runs, with_model_of_weights, with_parent_runs
from edgecnn.trainers.pool import read_pool, with_labelled_pool
from edgecnn.trainers.protocol import Trainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
    """A finished run: where it is, how it was trained, and how its float model scores."""

    run: Path
    report: Path
    settings: ResolvedTraining
    photos: dict[Split, int]
    history: History
    baseline: Scores  # on the test photos
    latency_ms: Latency
    hardware: str
    framework: str
    suspect_labels: int | None  # photos that the report lists as probably mislabelled
    assessment: Assessment

    def __fspath__(self) -> str:
        """Return the run folder, so that this result can be passed on as a path."""
        return str(self.run)

    def __repr__(self) -> str:
        return short_repr(
            self,
            run=self.run,
            model=self.settings.model,
            test_accuracy=self.baseline.accuracy,
            grade=self.assessment.grade,
        )


@holding_locks()
def train(
    data: str | Path | None = None,
    settings: TrainSettings | None = None,
    *,
    more_data: Sequence[str | Path] = (),
    out: Path | None = None,
    resume: bool = False,
    force: bool = False,
) -> TrainResult:
    """Train a model on a folder, a zip, a CSV, a data.yaml or a named data set.

    Without `data`, it trains on the built-in digits. `more_data` adds further sources. `resume`
    continues `out`, or else the newest unfinished run, and any `settings` must then agree with
    those that the run was started with.
    """
    run = train_run(
        data, settings or TrainSettings(), more_data=more_data, out=out, resume=resume, force=force
    )
    return train_result(settle(run))


def train_run(
    data: str | Path | None,
    settings: TrainSettings,
    *,
    more_data: Sequence[str | Path],
    out: Path | None,
    resume: bool,
    force: bool,
) -> Run:
    """Train, and return the finished run before it takes the place of any run that it replaces."""
    require_training("Training", tensorboard=settings.tensorboard)
    if resume:
        run = run_to_resume(out)
        check_same_sources(run, more_data)
        return _resume(run, data, settings)
    settings = with_model_of_weights(settings)
    return _start(NewRun.of(data, out, force, task_of_model(settings.model), more_data), settings)


def _start(new: NewRun, settings: TrainSettings) -> Run:
    settings = with_parent_runs(settings, new.dataset)
    settings = choose_model_and_size(settings, new.dataset)
    unlabelled = (
        read_pool(settings.unlabelled, new.dataset, new.run) if settings.unlabelled else None
    )
    manifest, splits = new.split_photos(settings)
    tuned = tune_on_validation(settings, splits, distils=bool(settings.teacher))
    settings = settings.over(tuned)
    if unlabelled:
        manifest = with_labelled_pool(manifest, unlabelled, splits, settings)
    resolved = resolve_training(settings, manifest.training_photos)
    record = new.record(resolved, splits.train.classes, splits.train.cache.preprocessing, tuned)
    with open_trainer(new.run, record, manifest, splits, is_new=True) as trainer:
        _log_plan(trainer, splits)
        start_run(trainer, manifest)
    return new.run


def _resume(run: Run, data: str | Path | None, settings: TrainSettings) -> Run:
    stored = run.record()
    if stored.finished:  # it was stopped between finishing and taking its predecessor's place
        return run
    if stored.kind == "imported":
        raise InputError(f"{run.path} is an import that was interrupted. Repeat it with --force.")
    if stored.kind != "trained":
        what = "a budget search" if stored.kind == "searched" else "a pretraining run"
        raise InputError(f"{run.path} is {what}. Continue it with `{resume_command(run)}`.")
    record = record_for_resuming(run, settings, data)
    check_same_parent_runs(record.settings, run)
    splits = find_splits(run, data)
    with open_trainer(run, record, run.manifest(), splits, is_new=False) as trainer:
        _log_plan(trainer, splits)
        resume_run(trainer)
    return run


def _log_plan(trainer: Trainer, splits: Splits) -> None:
    classes = trainer.record.classes
    settings = trainer.record.settings
    method = "by transfer learning" if settings.transfers else "from scratch"
    if settings.teacher:
        method += ", with a teacher"
    width, height = trainer.record.preprocessing.width, trainer.record.preprocessing.height
    size = width if width == height else f"{width}×{height}"
    logger.info(
        f"{counted(len(classes), 'class')}: {listed(classes, 10)}.\n"
        f"{len(splits.train):,} training, {len(splits.val):,} "
        f"validation and {len(splits.test):,} test photos.\n"
        f"Training {settings.model} at {size} px {method}, in {trainer.dtype_policy}, "
        f"on {trainer.hardware_name}."
    )


def train_result(run: Run) -> TrainResult:
    """Summarise a finished run, and write its report."""
    baseline = run.baseline()
    manifest = run.manifest()
    review = run.review()
    return TrainResult(
        run=run.path,
        report=write_report(run),
        settings=run.record().settings,
        photos={split: len(manifest.in_split(split)) for split in SPLITS},
        history=run.history(),
        baseline=baseline.scores,
        latency_ms=baseline.latency_ms,
        hardware=baseline.hardware,
        framework=baseline.framework,
        suspect_labels=len(review.suspects) if review else None,
        assessment=assess_run(run),
    )
