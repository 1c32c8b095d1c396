"""`edgecnn run`: train, export and benchmark in one command, with or without a budget search."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from pydantic import computed_field

from edgecnn.benchmark.limits import Limits
from edgecnn.data.readers.sources import locate, with_more_photos
from edgecnn.devices.saved import LOCAL
from edgecnn.extras import require_training
from edgecnn.locking import holding_locks
from edgecnn.models.yolo import YOLO_MODELS
from edgecnn.results import short_repr
from edgecnn.runs.folder import Run
from edgecnn.runs.placing import run_to_resume
from edgecnn.runs.searches import Budget, Search
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.errors import EdgeCnnError, GateError, InputError
from edgecnn.runtime.text import printable, shell_path
from edgecnn.search.pipeline import Target, resume_search, start_search
from edgecnn.search.verification import Outcome, Verifier
from edgecnn.settings import ExportSettings, TrainSettings
from edgecnn.tasks import TASKS, task_of
from edgecnn.tasks.assessment import Assessment
from edgecnn.trainers.families import task_of_model
from edgecnn.trainers.lifecycle import NewRun, check_same_sources
from edgecnn.trainers.parents import with_model_of_weights
from edgecnn.trainers.yolo.launch import require_ultralytics
from edgecnn.workflows.bench import BenchResult, bench
from edgecnn.workflows.devices import require_device
from edgecnn.workflows.export import (
    ExportResult,
    check_export,
    check_target_classes,
    export,
)
from edgecnn.workflows.train import TrainResult, train_result, train_run


@dataclass(frozen=True)
class RunResult:
    """The result of each step, and the search that chose the model if there was a budget."""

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
    more_data: Sequence[str | Path] = (),
    budget: Budget = Budget(),
    device: str = LOCAL,
    threads: int = 1,
    limit: int | None = None,
    out: Path | None = None,
    force: bool = False,
    resume: bool = False,
) -> RunResult:
    """Train, export to int8 and benchmark. With a `budget`, search for the best model that fits.

    A search that is resumed keeps the budget, device, threads and export settings it began with.
    """
    train_settings = train_settings or TrainSettings()
    export_settings = export_settings or ExportSettings()
    stopped = run_to_resume(out) if resume else None
    search = stopped.search() if stopped else None
    has_target = bool(str(budget))
    if stopped and search:
        _check_search_is_resumable(stopped, search, device, threads)
        check_same_sources(stopped, more_data)
        device = search.device
        threads = search.threads
        export_settings = search.export
    elif stopped and budget != Budget():
        raise InputError("That run was started without a budget. Drop --resume, or the budget.")
    elif budget.minutes and not has_target:
        raise InputError("--time bounds a search. Give it a budget: --latency, --max-size or both.")

    # These fail now, and not after minutes of training.
    require_training("Training", tensorboard=train_settings.tensorboard)
    model = (stopped.record().settings if stopped else with_model_of_weights(train_settings)).model
    task = task_of_model(model) or (task_of(locate(data)) if data else TASKS[CLASSIFICATION])
    if model in YOLO_MODELS:
        require_ultralytics(model)
    check_export(export_settings, model or "", task, from_tflite=model in YOLO_MODELS)
    if export_settings.target_recall and data is not None:
        dataset = with_more_photos(task.read_labels(locate(data)), more_data)
        check_target_classes(export_settings, dataset.classes)
    require_device(device)

    def bench_within(path: Path, limits: Limits) -> BenchResult:
        return bench([path], device=device, threads=threads, limit=limit, limits=limits)

    verifier = Verifier(export, bench_within)
    if stopped and search and not stopped.record().finished:
        return _search_result(resume_search(stopped, data, train_settings, budget, verifier))
    if has_target and not stopped:
        new = NewRun.of(data, out, force, task, more_data)
        target = Target(budget, device, threads)
        return _search_result(start_search(new, train_settings, export_settings, target, verifier))
    trained = train_run(
        data, train_settings, more_data=more_data, out=out, resume=resume, force=force
    )
    return _export_and_bench(trained, export_settings, device, threads, limit)


def _export_and_bench(
    trained: Run, settings: ExportSettings, device: str, threads: int, limit: int | None
) -> RunResult:
    try:
        with _suggest_on_failure(f"edgecnn export {shell_path(trained.path)} --int8"):
            exported = export(trained.path, settings)
    except GateError as error:
        error.result = RunResult(train_result(trained), cast(ExportResult, error.result), None)
        raise
    with _suggest_on_failure(f"edgecnn bench {shell_path(exported.run)} --device {device}"):
        benchmark = bench([exported.run], device=device, threads=threads, limit=limit)
    return RunResult(train_result(Run(exported.run)), exported, benchmark)


def _check_search_is_resumable(run: Run, search: Search, device: str, threads: int) -> None:
    if device not in (LOCAL, search.device) or threads not in (1, search.threads):
        raise InputError(
            f"{run.path} is a search for {search.device} with --threads {search.threads}. "
            "Resume without those options, or start a new run."
        )
    if run.record().finished and search.ranked[0].dropped:
        raise InputError(
            f"The search in {run.path} has ended with no model that fits. Start a new search."
        )


def _search_result(outcome: Outcome[ExportResult, BenchResult]) -> RunResult:
    # The winner was exported and measured in a finalist's folder, and has since moved.
    run = outcome.run
    exported = replace(outcome.export, run=run.path, report=run.report_file)
    benchmark = outcome.bench
    if benchmark:
        results = [replace(r, file=printable(str(run.path / r.name))) for r in benchmark.results]
        benchmark = replace(benchmark, results=tuple(results), reports=(run.report_file,))
    result = RunResult(train_result(run), exported, benchmark, run.search())
    if outcome.failure:
        raise GateError(f"{outcome.failure} It is in {run.path}.", result)
    return result


@contextmanager
def _suggest_on_failure(command: str) -> Iterator[None]:
    """Add the command that repeats only this step to any error, so that nobody trains twice."""
    try:
        yield
    except (EdgeCnnError, KeyboardInterrupt) as error:
        error.args = (f"{error} The training is kept: go on with `{command}`.".strip(),)
        raise
