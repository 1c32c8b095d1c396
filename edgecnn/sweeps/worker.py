"""One worker's part in a sweep: agree on the recipe and the split, then train trials."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from edgecnn.data.classes import check_classes
from edgecnn.data.photos import Dataset
from edgecnn.data.readers.sources import locate, short_name
from edgecnn.data.split.splitter import SplitResult
from edgecnn.locking import holding_locks, lock_folder
from edgecnn.runs.placing import refuse_among_photos
from edgecnn.runs.sweep_split import (
    CHANGED_PHOTOS,
    load_split,
    split_from_manifest,
    store_split,
    stored_manifests,
)
from edgecnn.runs.sweeps import SWEEP_FORMAT, Sweep, SweepFolder, Trial
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.files import writing
from edgecnn.runtime.text import counted
from edgecnn.settings import ExportSettings, TrainSettings
from edgecnn.storage import write_record
from edgecnn.sweeps.database import explaining_errors, open_storage, storage_url
from edgecnn.sweeps.identity import digest, portable_settings, recipe_digest, split_digest
from edgecnn.sweeps.plan import SweepPlan
from edgecnn.sweeps.runner import Commands, TrialRunner
from edgecnn.sweeps.study import SharedStudy
from edgecnn.tasks import task_of
from edgecnn.trainers.parents import with_parent_runs
from edgecnn.trainers.prepare import choose_splits, log_split, scan_dataset
from edgecnn.training.defaults import choose_model

logger = logging.getLogger(__name__)

SWEEPS_FOLDER = Path("sweeps")

_LOCK_WAIT_SECONDS = 120


class SweepWorker:
    """Starts, resumes or joins a sweep, and keeps its own folder's record of it up to date.

    Making one checks the recipe against the photos, and writes nothing.
    """

    def __init__(
        self,
        data: str | Path,
        train_settings: TrainSettings,
        plan: SweepPlan,
        export_settings: ExportSettings,
        *,
        storage: str | None,
        name: str | None,
        out: Path | None,
        write_report: Callable[[SweepFolder], object],
    ) -> None:
        self._data = data
        self._given = portable_settings(train_settings)
        self._plan = plan
        self._export_settings = export_settings
        self._write_report = write_report
        self._recipe = recipe_digest(train_settings, plan.settings, export_settings)
        self._name = name or f"edgecnn-{self._recipe}"
        self._data_root = locate(data)

        tag = digest([self._recipe, name])[:6]
        self.folder = SweepFolder(out or SWEEPS_FOLDER / f"{short_name(data)}-{tag}")
        self._check_folder()
        self._url = storage_url(storage, self.folder.database_file)
        self._uses_default_storage = storage is None

        self._dataset = _read_labels(self._data_root)
        self._split_settings = _check_plan(plan, self._dataset)
        self._scan, self._grouped_by = scan_dataset(self._dataset, self._split_settings)

    def work(self, commands: Commands) -> Sweep:
        """Train trials until all have ended, here or on other workers. Return the final record."""
        # A split that cannot be made is refused before anything is written.
        new_split = None if self.folder.exists() else self._choose_split()
        if not self.folder.exists():  # another worker may have begun meanwhile
            self._save([])
        with explaining_errors(self._url):
            study = self._join_study()
            split_result = new_split or self._stored_split(study) or self._choose_split()
            self._agree_on_split(study, split_result)
            log_split(self._scan, split_result)
            ended = sum(len(stage.trials) for stage in self._save(study.ended()).stages)
            planned = counted(sum(self._plan.sizes.values()), "trial")
            logger.info(f"The sweep {self._name!r} has {planned}, of which {ended} have ended.")
            try:
                study.work(self._runner(commands, split_result), lambda: self._save(study.ended()))
            except KeyboardInterrupt:
                raise KeyboardInterrupt("Repeat the command to go on with the sweep.") from None
            return self._save(study.ended())

    def _join_study(self) -> SharedStudy:
        storage = open_storage(self._url, self._plan.settings.heartbeat)
        study = SharedStudy(storage, self._name, self._plan, self.folder.workers_folder)
        refusal = f"The sweep {self._name!r} has another recipe. Choose another --name."
        study.agree_on("recipe", self._recipe, refusal)
        return study

    def _choose_split(self) -> SplitResult:
        return choose_splits(self._scan, self._grouped_by, self._split_settings, self.folder.path)

    def _stored_split(self, study: SharedStudy) -> SplitResult | None:
        """Find the split that the study began with, which another release may not choose again."""
        agreed = study.agreed("photos")
        if agreed is None:
            return None
        for manifest in stored_manifests(self.folder):
            split_result = split_from_manifest(manifest, self._scan.dataset)
            if split_digest(split_result) == agreed:
                return split_result
        return None

    def _agree_on_split(self, study: SharedStudy, split_result: SplitResult) -> None:
        """Refuse a split that is not the study's, and store it for the trials to use."""
        folder = self.folder
        photos = split_digest(split_result)
        with self._locked():
            if self._uses_default_storage and not (study.ended() or any(stored_manifests(folder))):
                study.replace_agreed("photos", photos)  # nothing was trained on the old split
            study.agree_on(
                "photos",
                photos,
                f"The sweep {self._name!r} was started on other photos, or another split of them. "
                "Give each worker the same photos, and copy the first worker's "
                f"{folder.split_file.name} into {folder.path}; or start a new sweep with --name.",
            )
            store_split(folder, split_result, self._grouped_by, self._dataset.has_own_test_split)

    def _runner(self, commands: Commands, split_result: SplitResult) -> TrialRunner:
        photos = split_digest(split_result)

        def check_photos() -> None:
            scan, _ = scan_dataset(_read_labels(locate(self._data)), self._split_settings)
            if split_digest(load_split(self.folder, scan.dataset)) != photos:
                raise InputError(CHANGED_PHOTOS)

        given = self._plan.given | {"split_from": str(self.folder.path.resolve())}
        return TrialRunner(
            commands=commands,
            folder=self.folder,
            plan=replace(self._plan, given=given),
            data=self._data,
            export_settings=self._export_settings,
            split_digest=photos,
            val_hashes=frozenset(photo.sha256 for photo in split_result.dataset.in_split("val")),
            check_photos=check_photos,
        )

    def _save(self, ended: list[Trial]) -> Sweep:
        """Write sweep.json and the report."""
        record = Sweep(
            format=SWEEP_FORMAT,
            data_name=short_name(self._data),
            recipe=self._recipe,
            given=self._given,
            settings=self._plan.settings,
            stages=tuple(self._plan.stages(ended)),
            winner=self._plan.winner(ended),
            full_run=self._plan.full_run(ended),
        )
        with self._locked():
            self._check_folder()  # another command may have taken it meanwhile
            write_record(self.folder.record_file, record)
            self._write_report(self.folder)
        return record

    def _check_folder(self) -> None:
        path = self.folder.path
        refuse_among_photos(path, self._data_root)
        if self.folder.exists():
            if self.folder.record().recipe != self._recipe:
                raise InputError(f"{path} holds a sweep of another recipe. Choose another --out.")
            return
        is_in_use = path.exists() and (not path.is_dir() or any(path.glob("[!.]*")))
        # Another worker may have begun the sweep here since the first look.
        if is_in_use and not self.folder.exists():
            raise InputError(f"{path} exists and is not a sweep. Choose a new or empty folder.")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Lock the folder for one write. Workers share it, so none may hold it for longer."""
        with holding_locks(), writing(self.folder.path):
            lock_folder(self.folder.path, _LOCK_WAIT_SECONDS)
            yield


def _read_labels(root: Path) -> Dataset:
    return task_of(root).read_labels(root)


def _check_plan(plan: SweepPlan, dataset: Dataset) -> TrainSettings:
    """Check the plan against the photos. Return one trial's settings, since all split alike."""
    check_classes(dataset)
    examples = list(plan.space.examples())
    first_picks = {key: pick for picks in reversed(examples) for key, pick in picks.items()}
    for picks in examples:
        settings = with_parent_runs(plan.train_settings(first_picks | picks, full=False), dataset)
        choose_model(settings, dataset)
    return settings
