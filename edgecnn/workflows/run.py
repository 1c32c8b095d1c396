"""edgecnn run"""

from dataclasses import dataclass
from pathlib import Path

from edgecnn.bench.devices import LOCAL
from edgecnn.settings import ExportSettings, TrainSettings
from edgecnn.workflows.bench import BenchResult, bench
from edgecnn.workflows.devices import check_device
from edgecnn.workflows.export import ExportResult, export, require_packages
from edgecnn.workflows.train import TrainResult, train


@dataclass(frozen=True)
class RunResult:
    train: TrainResult
    export: ExportResult
    bench: BenchResult


def run(
    data: str | Path | None = None,
    train_settings: TrainSettings | None = None,
    export_settings: ExportSettings | None = None,
    *,
    device: str = LOCAL,
    threads: int = 1,
    limit: int | None = None,
    out: Path | None = None,
    force: bool = False,
    resume: bool = False,
) -> RunResult:
    """Train, export to int8 and benchmark."""
    # These fail now, and not after minutes of training.
    require_packages(export_settings or ExportSettings())
    check_device(device)
    trained = train(data, train_settings, out=out, resume=resume, force=force)
    exported = export(trained.run, export_settings)
    benched = bench([trained.run], device=device, threads=threads, limit=limit)
    return RunResult(trained, exported, benched)
