"""edgecnn train"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgecnn.data.photos import SPLITS, Split
from edgecnn.data.readers.sources import source_to_store
from edgecnn.data.samples import Splits
from edgecnn.extras import require_training
from edgecnn.locking import holding_locks
from edgecnn.models.yolo import DEFAULT_MODELS, YOLO_MODELS
from edgecnn.reports.run import write_report
from edgecnn.results import short_repr
from edgecnn.runs.assessment import assess_run
from edgecnn.runs.finding import finished_run, resume_command
from edgecnn.runs.folder import Run
from edgecnn.runs.photos import find_splits
from edgecnn.runs.placing import run_to_resume, settle
from edgecnn.runs.records import History, Manifest, RunRecord
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.timing import Latency
from edgecnn.settings import ResolvedTraining, TrainSettings
from edgecnn.tasks.assessment import Assessment
from edgecnn.tasks.scores import Scores
from edgecnn.text import counted, listed
from edgecnn.trainers.parents import check_same_parent_runs, with_model_of_weights, with_parent_runs
from edgecnn.trainers.prepare import NewRun, task_of_model
from edgecnn.trainers.yolo.defaults import choose_yolo, choose_yolo_schedule
from edgecnn.trainers.yolo.launch import require_ultralytics, ultralytics_child
from edgecnn.trainers.yolo.trainer import YoloTrainer
from edgecnn.training.defaults import choose_model, choose_schedule

if TYPE_CHECKING:
    from edgecnn.trainers.keras_trainer import KerasTrainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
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
    out: Path | None = None,
    resume: bool = False,
    force: bool = False,
) -> TrainResult:
    """Train on a folder, a zip, a CSV, a data.yaml or a named data set; by default, on digits.

    `resume` continues `out`, or the newest unfinished run; any `settings` must agree with its own.
    """
    run = trained_run(data, settings or TrainSettings(), out=out, resume=resume, force=force)
    return train_result(settle(run))


def trained_run(
    data: str | Path | None, settings: TrainSettings, *, out: Path | None, resume: bool, force: bool
) -> Run:
    """Finished, but not yet in the place of a run that it replaces."""
    require_training("Training", tensorboard=settings.tensorboard)
    return _resume(data, settings, out) if resume else _start(data, settings, out, force)


def _start(data: str | Path | None, settings: TrainSettings, out: Path | None, force: bool) -> Run:
    settings = with_model_of_weights(settings)
    start = NewRun.of(data, out, force, task_of_model(settings))
    settings = with_parent_runs(settings, start.found)
    settings = settings.over(DEFAULT_MODELS.get(start.found.task, {}))
    if spec := YOLO_MODELS.get(settings.model or ""):
        require_ultralytics(spec.name)
        settings, schedule = choose_yolo(spec, settings), choose_yolo_schedule
    else:
        settings, schedule = choose_model(settings, start.found), choose_schedule
    manifest, splits = start.split_photos(settings)
    record = start.record(schedule(settings, len(splits.train)), splits)
    return _train_in(start.run, record, splits, manifest)


def _resume(data: str | Path | None, settings: TrainSettings, out: Path | None) -> Run:
    run = run_to_resume(out)
    record = run.record()
    if record.finished:  # it was stopped between finishing and taking its predecessor's place
        return run
    if record.kind in ("searched", "encoder"):
        kind = "a budget search" if record.kind == "searched" else "a pretraining"
        raise InputError(f"{run.path} is {kind}. Continue it with `{resume_command(run)}`.")
    if record.kind == "imported":
        raise InputError(f"{run.path} is an import that was cut short. Repeat it with --force.")
    record = replace(record, settings=resumed_settings(run, settings))
    check_same_parent_runs(record.settings, run)
    splits = find_splits(run, data)
    if data is not None:
        record = replace(record, data=source_to_store(data))
    return _train_in(run, record, splits, manifest=None)


def resumed_settings(run: Run, given: TrainSettings) -> ResolvedTraining:
    """The run's own. Only where its forebears are, and TensorBoard, may change."""
    stored = run.record().settings.model_dump()
    for key, value in given.resolve(stored).model_dump().items():
        if value != stored[key] and key not in ("weights", "teacher", "tensorboard"):
            raise InputError(
                f"{run.path} was started with {key} = {stored[key]!r}, not {value!r}. "
                "Resume without that setting, or start a new run."
            )
    return given.resolve(stored)


def _train_in(run: Run, record: RunRecord, splits: Splits, manifest: Manifest | None) -> Run:
    """With a `manifest` the run is new. Nothing is written until the model has been built."""
    settings = record.settings
    with _student(run, record, splits, is_new=bool(manifest)) as student:
        logger.info(
            f"{counted(len(record.classes), 'class')}: {listed(record.classes, 10)}.\n"
            f"{len(splits.train):,} training, {len(splits.val):,} "
            f"validation and {len(splits.test):,} test photos.\n"
            f"Training {settings.model} at {settings.size} px "
            f"{'by transfer' if settings.transfers else 'from scratch'}"
            f"{', with a teacher' if settings.teacher else ''}, in {student.dtype_policy}, "
            f"on {student.hardware_name}."
        )
        if manifest:
            run.begin(record, manifest)
        else:
            run.make_way_for_results(record)
        try:
            student.learn()
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"Continue with `{resume_command(run)}`.") from None
    return run


@contextmanager
def _student(
    run: Run, record: RunRecord, splits: Splits, *, is_new: bool
) -> "Iterator[KerasTrainer | YoloTrainer]":
    settings = record.settings
    if record.family == "ultralytics":
        require_ultralytics(settings.model)
        with ultralytics_child() as child:
            yield YoloTrainer(child, run, record, splits, is_new=is_new)
        return
    # Imported late: the framework takes seconds, and bad input should not wait for it.
    from edgecnn.trainers.keras_trainer import KerasTrainer, initial_graph, load_teacher
    from edgecnn.training.hardware import find_hardware

    hardware, graph = find_hardware(), initial_graph(settings, splits.train, splits.val)
    tutor = load_teacher(finished_run(settings.teacher), splits.train) if settings.teacher else None
    yield KerasTrainer(run, record, splits, graph, hardware, tutor)


def train_result(run: Run) -> TrainResult:
    baseline, manifest = run.baseline(), run.manifest()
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
        suspect_labels=len(review.suspects) if (review := run.review()) else None,
        assessment=assess_run(run),
    )
