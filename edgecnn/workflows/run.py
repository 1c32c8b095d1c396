"""edgecnn run"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from pydantic import computed_field

from edgecnn.data.readers.sources import locate
from edgecnn.devices.saved import LOCAL
from edgecnn.extras import require_training
from edgecnn.locking import holding_locks
from edgecnn.models.yolo import DEFAULT_MODELS, YOLO_MODELS
from edgecnn.results import short_repr
from edgecnn.runs.folder import Run
from edgecnn.runs.placing import run_to_resume
from edgecnn.runs.searches import Budget, Search
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.errors import EdgeCnnError, GateError, InputError
from edgecnn.settings import ExportSettings, TrainSettings
from edgecnn.tasks import TASKS, task_of
from edgecnn.tasks.assessment import Assessment
from edgecnn.text import shell_path
from edgecnn.trainers.parents import with_model_of_weights
from edgecnn.trainers.prepare import NewRun
from edgecnn.trainers.yolo.launch import require_ultralytics
from edgecnn.workflows.bench import BenchResult, bench
from edgecnn.workflows.devices import require_device
from edgecnn.workflows.export import ExportResult, check_export, export
from edgecnn.workflows.proving import Outcome
from edgecnn.workflows.search import Target, resume_search, start_search
from edgecnn.workflows.train import TrainResult, train_result, trained_run


@dataclass(frozen=True)
class RunResult:
    train: TrainResult
    export: ExportResult
    bench: BenchResult | None  # None if the export missed its gate
    search: Search | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def assessment(self) -> Assessment:
        return self.export.assessment

    def __fspath__(self) -> str:
        """Return the run folder, so that this result can be passed on as a path."""
        return str(self.export.run)

    def __repr__(self) -> str:
        return short_repr(
            self,
            run=self.export.run,
            model=self.train.settings.model,
            passed=self.export.passed,
            test_accuracy=self.assessment.accuracy,
            p95_ms=self.bench.results[-1].latency_ms.p95 if self.bench else None,
            grade=self.assessment.grade,
        )


@holding_locks()
def run(
    data: str | Path | None = None,
    train_settings: TrainSettings | None = None,
    export_settings: ExportSettings | None = None,
    *,
    budget: Budget = Budget(),
    device: str = LOCAL,
    threads: int = 1,
    limit: int | None = None,
    out: Path | None = None,
    force: bool = False,
    resume: bool = False,
) -> RunResult:
    """Train, export to int8 and benchmark. With a `budget`, search for the best model that fits.

    A search that is resumed keeps its own budget, device, threads and export settings.
    """
    settings, exporting = train_settings or TrainSettings(), export_settings or ExportSettings()
    if resume and (search := (stopped := run_to_resume(out)).search()):
        _check_resumable(stopped, search, device, threads)
        device, threads, exporting = search.device, search.threads, search.export
    elif resume and budget != Budget():
        raise InputError("That run was started without a budget. Drop --resume, or the budget.")
    elif budget.minutes and not str(budget):
        raise InputError("--time bounds a search. Give it a budget: --latency, --max-size or both.")
    # These fail now, and not after minutes of training.
    require_training("Training", tensorboard=settings.tensorboard)
    if resume:
        _check_export(None, run_to_resume(out).record().settings, exporting)
    else:
        _check_export(data, with_model_of_weights(settings), exporting)
    require_device(device)
    if resume and search and not stopped.record().finished:
        return _searched(resume_search(stopped, data, settings, budget, limit))
    if str(budget) and not resume:
        start, target = NewRun.of(data, out, force), Target(budget, device, threads)
        return _searched(start_search(start, settings, exporting, target, limit))

    new = trained_run(data, settings, out=out, resume=resume, force=force)
    try:
        with _going_on_with(f"edgecnn export {shell_path(new.path)} --int8"):
            exported = export(new.path, exporting)
    except GateError as error:
        error.result = RunResult(train_result(new), cast(ExportResult, error.result), None)
        raise
    with _going_on_with(f"edgecnn bench {shell_path(exported.run)} --device {device}"):
        benched = bench([exported.run], device=device, threads=threads, limit=limit)
    return RunResult(train_result(Run(exported.run)), exported, benched)


def _check_export(
    data: str | Path | None, settings: TrainSettings, exporting: ExportSettings
) -> None:
    if data is not None:
        settings = settings.over(DEFAULT_MODELS.get(task_of(locate(data)).name, {}))
    if spec := YOLO_MODELS.get(settings.model or ""):
        require_ultralytics(spec.name)
    task = TASKS[spec.task if spec else CLASSIFICATION]
    check_export(exporting, settings.model or "The model", task, from_tflite=bool(spec))


def _check_resumable(run: Run, search: Search, device: str, threads: int) -> None:
    if device not in (LOCAL, search.device) or threads not in (1, search.threads):
        raise InputError(
            f"{run.path} is a search for {search.device} with --threads {search.threads}. "
            "Resume without those options, or start a new run."
        )
    if run.record().finished and search.ranked[0].dropped:
        raise InputError(f"The search in {run.path} has ended with no model that fits. Start anew.")


def _searched(outcome: Outcome) -> RunResult:
    result = RunResult(
        train_result(outcome.run), outcome.export, outcome.bench, outcome.run.search()
    )
    if outcome.miss:
        raise GateError(f"{outcome.miss} It is in {outcome.run.path}.", result)
    return result


@contextmanager
def _going_on_with(command: str) -> Iterator[None]:
    """Or the user would repeat `run`, and train again for nothing."""
    try:
        yield
    except (EdgeCnnError, KeyboardInterrupt) as error:
        error.args = (f"{error} The training is kept: go on with `{command}`.".strip(),)
        raise
