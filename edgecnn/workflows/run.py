"""edgecnn run"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from edgecnn.bench.devices import LOCAL
from edgecnn.runs.folder import Run
from edgecnn.runtime.errors import EdgeCnnError, GateError
from edgecnn.settings import ExportSettings, TrainSettings
from edgecnn.text import shell_path
from edgecnn.workflows.bench import BenchResult, bench
from edgecnn.workflows.devices import require_device
from edgecnn.workflows.export import ExportResult, export, require_packages
from edgecnn.workflows.train import TrainResult, train_result, trained_run


@dataclass(frozen=True)
class RunResult:
    train: TrainResult
    export: ExportResult
    bench: BenchResult | None  # None if the export missed its gate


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
    require_device(device)
    settings = train_settings or TrainSettings()
    new = trained_run(data, settings, out=out, resume=resume, force=force)
    try:
        with _going_on_with(f"edgecnn export {shell_path(new.path)} --int8"):
            exported = export(new.path, export_settings)
    except GateError as error:
        error.result = RunResult(train_result(new), cast(ExportResult, error.result), None)
        raise
    with _going_on_with(f"edgecnn bench {shell_path(exported.run)} --device {device}"):
        benched = bench([exported.run], device=device, threads=threads, limit=limit)
    return RunResult(train_result(Run(exported.run)), exported, benched)


@contextmanager
def _going_on_with(command: str) -> Iterator[None]:
    """Or the user would repeat `run`, and train again for nothing."""
    try:
        yield
    except (EdgeCnnError, KeyboardInterrupt) as error:
        error.args = (f"{error} The training is kept: go on with `{command}`.".strip(),)
        raise
