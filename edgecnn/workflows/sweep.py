"""`edgecnn sweep`: train many settings on one split, and find the best."""

from dataclasses import dataclass
from pathlib import Path

from edgecnn.extras import require, require_training
from edgecnn.locking import holding_locks
from edgecnn.reports.sweep import write_sweep_report
from edgecnn.results import short_repr
from edgecnn.runs.assessment import assess_winner
from edgecnn.runs.folder import Run
from edgecnn.runs.sweeps import Stage, Sweep, SweepFolder, Trial
from edgecnn.runtime.errors import GateError, InputError
from edgecnn.settings import ExportSettings, SweepSettings, TrainSettings
from edgecnn.sweeps.plan import SweepPlan
from edgecnn.sweeps.runner import Commands
from edgecnn.tasks.assessment import Assessment
from edgecnn.workflows.export import export, require_packages
from edgecnn.workflows.train import train


@dataclass(frozen=True)
class SweepResult:
    """A sweep whose trials have all ended. Their figures are on validation photos."""

    folder: Path
    report: Path
    rank_by: str
    stages: tuple[Stage, ...]
    winner: Trial | None
    full_run: Trial | None
    run: Path | None  # the winner's, unless another machine trained it
    assessment: Assessment | None  # of that run

    def __fspath__(self) -> str:
        """Return the winner's run folder, so that this result can be passed on as a path."""
        if self.run is None:
            raise InputError(f"The sweep in {self.folder} has no winning run on this machine.")
        return str(self.run)

    def __repr__(self) -> str:
        return short_repr(
            self,
            folder=self.folder,
            winner=self.winner.picks if self.winner else None,
            run=self.run,
        )


@holding_locks()
def sweep(
    data: str | Path,
    train_settings: TrainSettings,
    settings: SweepSettings,
    export_settings: ExportSettings | None = None,
    *,
    storage: str | None = None,
    name: str | None = None,
    out: Path | None = None,
) -> SweepResult:
    """Start a sweep, or resume or join it: the same call does all three."""
    require_training("A sweep", tensorboard=train_settings.tensorboard)
    require("A sweep", "train", "optuna")
    from edgecnn.sweeps.worker import SweepWorker  # which imports Optuna

    plan = SweepPlan.of(train_settings, settings)
    export_settings = export_settings or ExportSettings()
    if settings.rank_by == "int8_accuracy":
        export_settings = export_settings.model_copy(update={"int8": True})
        require_packages(export_settings)
    worker = SweepWorker(
        data,
        train_settings,
        plan,
        export_settings,
        storage=storage,
        name=name,
        out=out,
        write_report=write_sweep_report,
    )
    return _result(worker.folder, worker.work(Commands(train, export)))


def _result(folder: SweepFolder, record: Sweep) -> SweepResult:
    """Return the sweep's result, or raise a `GateError` that holds it if there is no winner."""
    full_run = record.full_run
    run = Run(folder.path / full_run.folder) if full_run and full_run.folder else None
    result = SweepResult(
        folder=folder.path,
        report=folder.report_file,
        rank_by=record.settings.rank_by,
        stages=record.stages,
        winner=record.winner,
        full_run=full_run,
        run=run.path if run and run.exists() and run.record().finished else None,
        assessment=assess_winner(folder),
    )
    if full_run and full_run.state != "finished":
        raise GateError(f"The winner's full run failed. {full_run.why}", result)
    if not record.winner:
        stage = [stage for stage in record.stages if stage.trials][-1]
        raise GateError(f"Every trial of {stage.name} failed. {stage.trials[0].why}", result)
    return result
