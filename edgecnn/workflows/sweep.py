"""edgecnn sweep"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from edgecnn.data.classes import check_classes
from edgecnn.data.photos import Dataset
from edgecnn.data.readers.sources import locate, read_classes, short_name
from edgecnn.data.scan import Scan
from edgecnn.data.split.splitter import SplitResult
from edgecnn.extras import require, require_training
from edgecnn.locking import holding_locks, lock_folder
from edgecnn.reports.sweep import write_sweep_report
from edgecnn.results import short_repr
from edgecnn.runs.assessment import assess_winner
from edgecnn.runs.folder import Run
from edgecnn.runs.placing import refuse_among_photos
from edgecnn.runs.sweep_split import (
    CHANGED_PHOTOS,
    labels_and_splits,
    load_split,
    split_from_manifest,
    store_split,
    stored_manifests,
)
from edgecnn.runs.sweeps import SWEEP_FORMAT, Stage, Sweep, SweepFolder, Trial
from edgecnn.runtime.errors import GateError, InputError
from edgecnn.settings import ExportSettings, SweepSettings, TrainSettings
from edgecnn.storage import write_record, writing
from edgecnn.sweeps.plan import SweepPlan
from edgecnn.sweeps.runner import TrialRunner, digest, essentials
from edgecnn.tasks.assessment import Assessment
from edgecnn.text import counted
from edgecnn.trainers.parents import weights_sha256, with_parent_runs
from edgecnn.trainers.prepare import choose_splits, log_split, scan_dataset
from edgecnn.training.defaults import choose_model
from edgecnn.workflows.export import require_packages

logger = logging.getLogger(__name__)

SWEEPS = Path("sweeps")

_SAVING_WAIT_SECONDS = 120

# The defaults of 0.4.0, which hashed them into a sweep's identity. Any edit orphans stored sweeps.
_HASHED_SWEEP_DEFAULTS = {"method": "grid", "rank_by": "accuracy", "space": {}, "trial": {}}
_HASHED_EXPORT_DEFAULTS = {
    "int8": True,
    "float16": False,
    "onnx": False,
    "mcu": False,
    "method": "auto",
    "max_drop": 1.0,
    "prune": 0.0,
    "sparsity": 0.0,
    "clusters": None,
    "effort": 1.0,
    "calibration_photos": 200,
    "target_precision": 0.95,
}


@dataclass(frozen=True)
class SweepResult:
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
    from edgecnn.sweeps.storages import open_storage, reaching, storage_url
    from edgecnn.sweeps.study import SharedStudy

    plan, exporting = SweepPlan.of(train_settings, settings), export_settings or ExportSettings()
    if settings.rank_by == "int8_accuracy":
        exporting = exporting.model_copy(update={"int8": True})
        require_packages(exporting)
    given, recipe = essentials(train_settings), recipe_digest(train_settings, settings, exporting)
    root, tag = locate(data), digest([recipe, name])[:6]
    folder = _placed(out or SWEEPS / f"{short_name(data)}-{tag}", root, recipe)
    url = storage_url(storage, folder.database_file)
    found = read_classes(root)
    splitting = _checked(plan, found)
    scan, grouped_by = scan_dataset(found, splitting)
    # A split that cannot be made is refused before anything is written.
    split_result = (
        None if folder.exists() else choose_splits(scan, grouped_by, splitting, folder.path)
    )

    def check_photos() -> None:
        now, _ = scan_dataset(read_classes(locate(data)), splitting)
        if _digest_of(load_split(folder, now.dataset)) != photos:
            raise InputError(CHANGED_PHOTOS)

    def save(ended: list[Trial]) -> Sweep:
        stages, ends = tuple(plan.stages(ended)), (plan.winner(ended), plan.full_run(ended))
        record = Sweep(SWEEP_FORMAT, short_name(data), recipe, given, settings, stages, *ends)
        with _locked(folder):
            _placed(folder.path, root, recipe)  # another command may have taken it meanwhile
            write_record(folder.record_file, record)
            write_sweep_report(folder)
        return record

    if not folder.exists():
        save([])
    with reaching(url):
        title = name or f"edgecnn-{recipe}"
        study = SharedStudy(
            open_storage(url, settings.heartbeat), title, plan, folder.workers_folder
        )
        study.agree_on(
            "recipe", recipe, f"The sweep {title!r} has another recipe. Choose another --name."
        )
        split_result = (
            split_result
            or _resumed_division(folder, scan, study.agreed("photos"))
            or choose_splits(scan, grouped_by, splitting, folder.path)
        )
        photos = _digest_of(split_result)
        with _locked(folder):
            if storage is None and not (study.ended() or any(stored_manifests(folder))):
                study.replace_agreed("photos", photos)  # nothing was trained on the old split
            study.agree_on(
                "photos",
                photos,
                f"The sweep {title!r} was started on other photos, or another split of them. "
                "Give each worker the same photos, and copy the first worker's "
                f"{folder.split_file.name} into {folder.path}; or start anew with --name.",
            )
            store_split(folder, split_result, grouped_by, found.has_own_test_split)
        log_split(scan, split_result)
        logger.info(
            f"The sweep {title!r} has {counted(sum(plan.sizes.values()), 'trial')}, "
            f"of which {sum(len(s.trials) for s in save(study.ended()).stages)} have ended."
        )
        val = frozenset(photo.sha256 for photo in split_result.dataset.in_split("val"))
        plan = replace(plan, given=plan.given | {"split_from": str(folder.path.resolve())})
        trainer = TrialRunner(folder, plan, data, exporting, photos, val, check_photos)
        try:
            study.work(trainer, lambda: save(study.ended()))
        except KeyboardInterrupt:
            raise KeyboardInterrupt("Repeat the command to go on with the sweep.") from None
        return _result(folder, save(study.ended()))


def recipe_digest(
    train_settings: TrainSettings, settings: SweepSettings, exporting: ExportSettings
) -> str:
    """Identify a sweep by the values that were given, so that a new setting changes no identity."""
    rules = settings.model_dump(exclude_unset=True, exclude={"trials", "heartbeat"})
    learns_from = [train_settings.weights, train_settings.teacher]
    return digest(
        [
            essentials(train_settings),
            _HASHED_SWEEP_DEFAULTS | rules,
            list(settings.space),
            [weights_sha256(path) for path in learns_from],
            _HASHED_EXPORT_DEFAULTS | exporting.given(),
        ]
    )


@contextmanager
def _locked(folder: SweepFolder) -> Iterator[None]:
    """Workers share the folder, so each locks it only to write."""
    with holding_locks(), writing(folder.path):
        lock_folder(folder.path, _SAVING_WAIT_SECONDS)
        yield


def _placed(path: Path, data_root: Path, recipe: str) -> SweepFolder:
    refuse_among_photos(path, data_root)
    folder = SweepFolder(path)
    if folder.exists() and folder.record().recipe != recipe:
        raise InputError(f"{path} holds a sweep of another recipe. Choose another --out.")
    if path.exists() and not (folder.exists() or (path.is_dir() and not any(path.glob("[!.]*")))):
        raise InputError(f"{path} exists and is not a sweep. Choose a new or empty folder.")
    return folder


def _checked(plan: SweepPlan, found: Dataset) -> TrainSettings:
    """Check the plan against the photos. Return a trial's settings, since all split alike."""
    check_classes(found)
    examples = list(plan.space.examples())
    first = {key: pick for picks in reversed(examples) for key, pick in picks.items()}
    for picks in examples:
        settings = with_parent_runs(plan.train_settings(first | picks, full=False), found)
        choose_model(settings, found)
    return settings


def _resumed_division(folder: SweepFolder, scan: Scan, photos: str | None) -> SplitResult | None:
    """Find the split that the study began with. Another release may divide the photos otherwise."""
    divisions = (
        split_from_manifest(manifest, scan.dataset) for manifest in stored_manifests(folder)
    )
    return next((d for d in divisions if _digest_of(d) == photos), None) if photos else None


def _digest_of(split_result: SplitResult) -> str:
    return digest(labels_and_splits(split_result.dataset.photos))


def _result(folder: SweepFolder, record: Sweep) -> SweepResult:
    last = record.full_run
    run = Run(folder.path / last.folder) if last and last.folder else None
    result = SweepResult(
        folder.path,
        folder.report_file,
        record.settings.rank_by,
        record.stages,
        record.winner,
        last,
        run.path if run and run.exists() and run.record().finished else None,
        assess_winner(folder),
    )
    if last and last.state != "finished":
        raise GateError(f"The winner's full run failed. {last.why}", result)
    if not record.winner:
        stage = [stage for stage in record.stages if stage.trials][-1]
        raise GateError(f"Every trial of {stage.name} failed. {stage.trials[0].why}", result)
    return result
