"""The commands that check photos and make models from them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from edgecnn.api.arguments import command, export_options, recipe_with
from edgecnn.api.values import (
    Count,
    PathLike,
    Paths,
    PixelRange,
    Threads,
    as_path,
    as_paths,
    as_text,
    read_bytes,
    read_milliseconds,
    read_minutes,
    read_pixel_range,
)
from edgecnn.runtime.errors import InputError
from edgecnn.settings import ExportSettings, TrainSettings

if TYPE_CHECKING:
    from edgecnn.workflows.audit import AuditResult
    from edgecnn.workflows.cache import CacheResult
    from edgecnn.workflows.export import ExportResult
    from edgecnn.workflows.models import ModelList
    from edgecnn.workflows.pretrain import PretrainResult
    from edgecnn.workflows.report import ReportResult
    from edgecnn.workflows.run import RunResult
    from edgecnn.workflows.sweep import SweepResult
    from edgecnn.workflows.train import TrainResult


@command(TrainSettings, ExportSettings)
def run(
    data: PathLike | None = None,
    *more_data: PathLike,
    device: str = "local",
    threads: Threads = 1,
    latency: float | str | None = None,
    max_size: float | str | None = None,
    time: float | str | None = None,
    limit: Count | None = None,
    recipe: PathLike | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    force: bool = False,
    **settings: Any,
) -> RunResult:
    """Train, export to int8, and benchmark on at most `limit` test photos on `device`.

    With a budget, which is a p95 `latency` in milliseconds or a `max_size` such as "1MB", search
    for `time` minutes for the best model that fits. `settings` are those of `train` and `export`.
    """
    from edgecnn.runs.searches import Budget
    from edgecnn.workflows import run as workflow

    budget = Budget(
        latency_ms=read_milliseconds("latency", latency),
        max_bytes=read_bytes("max_size", max_size),
        minutes=read_minutes("time", time),
    )
    asked = recipe_with(recipe, settings, data=data, out=out)
    asked.warn_if_a_sweep()
    return workflow.run(
        asked.data,
        asked.train,
        asked.export,
        more_data=[as_text(source) for source in more_data],
        budget=budget,
        device=device,
        threads=threads,
        limit=limit,
        out=asked.out,
        resume=resume,
        force=force,
    )


@command(TrainSettings)
def audit(
    data: PathLike,
    *more_data: PathLike,
    recipe: PathLike | None = None,
    out: PathLike | None = None,
    **settings: Any,
) -> AuditResult:
    """Check photos for duplicates, leakage, bad boxes and stray files, and write the page `out`.

    `settings` are those of `train`, of which `model` and the split's apply, such as `group_by`.
    """
    from edgecnn.workflows import audit as workflow

    return workflow.audit(
        as_text(data),
        recipe_with(recipe, settings).train,
        more_data=[as_text(source) for source in more_data],
        out=as_path(out),
    )


@command(TrainSettings)
def train(
    data: PathLike | None = None,
    *more_data: PathLike,
    recipe: PathLike | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    force: bool = False,
    **settings: Any,
) -> TrainResult:
    """Train a classifier or a detector, and save it in the run folder `out`.

    `data` is class folders, a zip, a CSV, a data.yaml or a built-in name, by default "digits".
    A classifier can be given several sources.
    `settings` override the TOML file `recipe`, and have the names of its keys: `model`, `size`,
    `epochs`, `seed`, `weights`, `teacher`, `unlabelled`, `augment={"flip": True}`, and the other
    fields of `edgecnn.settings.TrainSettings`. Those that are left out are chosen from the data.

    `resume` continues `out`, or the newest unfinished run. `force` replaces a run in `out`.
    """
    from edgecnn.workflows import train as workflow

    asked = recipe_with(recipe, settings, data=data, out=out)
    asked.warn_if_a_sweep()
    return workflow.train(
        asked.data,
        asked.train,
        more_data=[as_text(source) for source in more_data],
        out=asked.out,
        resume=resume,
        force=force,
    )


@command(ExportSettings)
def export(
    source: PathLike | None = None,
    *,
    data: PathLike | None = None,
    unrelated: PathLike | None = None,
    labels: PathLike | None = None,
    pixel_range: PixelRange | None = None,
    size: int | None = None,
    group_by: str | None = None,
    recipe: PathLike | None = None,
    out: PathLike | None = None,
    force: bool = False,
    **settings: Any,
) -> ExportResult:
    """Write .tflite files and verify them. Raise `GateError` if too much accuracy is lost.

    `source` is a run, by default the newest. Only the float file is written unless `settings` ask
    for more: `int8=True`, `max_drop`, `method`, `prune`, `onnx`, `mcu`,
    `target_recall={"defect": 0.95}`, and the other fields of `edgecnn.settings.ExportSettings`.
    `unrelated` photos show how often other things get an answer.

    `source` may also be your own model.keras or float .tflite, which is imported into the new run
    `out`. It needs photos as `data`, and takes `labels`, `pixel_range`, `size` and `group_by`.
    """
    from edgecnn.workflows import export as workflow

    return workflow.export(
        as_path(source),
        workflow.settings_from_options(as_path(recipe), **export_options(settings)),
        data=as_text(data),
        unrelated=as_text(unrelated),
        labels=as_path(labels),
        pixel_range=read_pixel_range(pixel_range),
        size=size,
        group_by=group_by,
        out=as_path(out),
        force=force,
        recipe=as_path(recipe),
    )


@command(TrainSettings)
def pretrain(
    data: PathLike | None = None,
    *,
    labels: PathLike | None = None,
    recipe: PathLike | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    force: bool = False,
    **settings: Any,
) -> PretrainResult:
    """Train an encoder on unlabelled photos with SimSiam, to pass to `train` as `weights`.

    `labels` is labelled data on which kNN accuracy is tracked. `settings` are those of `train`.
    """
    from edgecnn.workflows import pretrain as workflow

    asked = recipe_with(recipe, settings, data=data, labels=labels, out=out)
    return workflow.pretrain(
        asked.data, asked.train, labels=asked.labels, out=asked.out, resume=resume, force=force
    )


@command(TrainSettings, ExportSettings)
def sweep(
    data: PathLike | None = None,
    *,
    recipe: PathLike | None = None,
    sweep: dict[str, Any] | None = None,
    storage: str | None = None,
    name: str | None = None,
    out: PathLike | None = None,
    **settings: Any,
) -> SweepResult:
    """Train with many settings and rank them. The same call resumes a sweep, or adds a worker.

    `sweep` overrides the [sweep] table of `recipe`, as in `{"space": {"batch_size": [16, 32]}}`.
    `settings` are those of `train` and `export`, for every trial. A PostgreSQL URL as `storage`
    shares the sweep between machines, and `name` tells apart two sweeps of one recipe.
    """
    from edgecnn.workflows import sweep as workflow

    asked = recipe_with(recipe, settings, data=data, sweep=sweep, out=out)
    if asked.data is None:
        raise InputError("A sweep needs photos. Give DATA, or set data in the recipe.")
    return workflow.sweep(
        asked.data,
        asked.train,
        asked.sweep,
        asked.export,
        storage=storage,
        name=name,
        out=asked.out,
    )


@command()
def report(*runs: Paths, out: PathLike | None = None) -> ReportResult:
    """Draw the page of a run or a sweep again, or compare several runs on the page `out`."""
    from edgecnn.workflows import report as workflow

    return workflow.report(*as_paths(runs), out=as_path(out))


@command()
def list_models() -> ModelList:
    """List the models that `train` can use."""
    from edgecnn.workflows import models as workflow

    return workflow.list_models()


@command()
def cache(action: Literal["show", "trim", "clear"] = "show") -> CacheResult:
    """List the cache of decoded photos and downloads, trim it to its size limit, or empty it."""
    from edgecnn.workflows.cache import clear_cache, show_cache, trim_cache

    return {"show": show_cache, "trim": trim_cache, "clear": clear_cache}[action]()
