"""Start a run, or resume one that was stopped, whichever trainer produces its model."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from edgecnn import __version__
from edgecnn.data.bit_depth import with_bit_depth
from edgecnn.data.classes import check_classes
from edgecnn.data.photos import Dataset
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.annotations.faults import warn_of_faults
from edgecnn.data.readers.builtin import DIGITS
from edgecnn.data.readers.sources import locate, short_name, source_to_store, with_more_photos
from edgecnn.data.samples import Splits
from edgecnn.runs.finding import resume_command
from edgecnn.runs.folder import Run
from edgecnn.runs.placing import place_run, refuse_among_photos
from edgecnn.runs.records import RUN_FORMAT, Manifest, RunRecord
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.errors import InputError
from edgecnn.settings import PATH_SETTINGS, ResolvedTraining, TrainSettings
from edgecnn.tasks import Task, task_of
from edgecnn.trainers.parents import weights_sha256
from edgecnn.trainers.prepare import split_and_decode
from edgecnn.trainers.protocol import Trainer

logger = logging.getLogger(__name__)

# Files may have moved, and logging to TensorBoard does not affect the weights.
_MAY_CHANGE_ON_RESUME = (*PATH_SETTINGS, "tensorboard")


@dataclass(frozen=True)
class NewRun:
    """The folder and the photos of a run that is about to start. Nothing has been written yet."""

    run: Run
    data: str | Path  # as the user named it
    dataset: Dataset
    more_data: Sequence[str | Path] = ()

    @classmethod
    def of(
        cls,
        data: str | Path | None,
        out: Path | None,
        force: bool,
        task: Task | None = None,
        more_data: Sequence[str | Path] = (),
    ) -> Self:
        """Choose the run's folder, and read and check the labels.

        The labels decide the task, unless the caller's model supports only the one in `task`.
        """
        if data is None:
            logger.info(f"No DATA was given, so this trains on the built-in {DIGITS!r}.")
            data = DIGITS
        root = locate(data)
        run = place_run(out, root, short_name(data), force=force)
        for source in more_data:
            refuse_among_photos(run.path, locate(source))
        dataset = with_more_photos((task or task_of(root)).read_labels(root), more_data)
        for folder in {photo.path.parent for photo in dataset.photos if photo.boxes is not None}:
            refuse_among_photos(run.path, folder)  # a data.yaml may point anywhere
        warn_of_faults(dataset.faults)
        check_classes(dataset)
        return cls(run, data, dataset, more_data)

    def split_photos(self, settings: TrainSettings) -> tuple[Manifest, Splits]:
        """Split the photos, and decode them at the size that `settings` gives."""
        cache = PixelCache(with_bit_depth(settings.preprocessing, self.dataset))
        dataset, manifest = split_and_decode(self.dataset, settings, cache, self.run.path)
        return manifest, Splits.of(dataset, dataset.classes, cache)

    def record(
        self,
        settings: ResolvedTraining,
        classes: Sequence[str],
        preprocessing: Preprocessing,
        tuned: Iterable[str] = (),
    ) -> RunRecord:
        """Return the record that the run starts with. Validation chose the `tuned` settings."""
        return RunRecord(
            format=RUN_FORMAT,
            task=self.dataset.task,
            data=source_to_store(self.data),
            classes=tuple(classes),
            preprocessing=preprocessing,
            settings=settings,
            versions={"edgecnn": __version__},
            started=datetime.now(UTC),
            weights_sha256=weights_sha256(settings.weights),
            tuned=tuple(tuned),
            more_data=tuple(map(source_to_store, self.more_data)),
        )


def record_for_resuming(run: Run, requested: TrainSettings, data: str | Path | None) -> RunRecord:
    """Return a stopped run's record, with the new places of any photos or parent runs that moved.

    Any other setting in `requested` must equal the one that the run was started with.
    """
    record = run.record()
    stored = record.settings.model_dump()
    settings = requested.resolve(stored)
    for key, value in settings.model_dump().items():
        is_new_pool = key == "unlabelled" and not stored[key]
        if value != stored[key] and (is_new_pool or key not in _MAY_CHANGE_ON_RESUME):
            raise InputError(
                f"{run.path} was started with {key} = {stored[key]!r}, not {value!r}. "
                "Resume without that setting, or start a new run."
            )
    source = record.data if data is None else source_to_store(data)
    return replace(record, settings=settings, data=source)


def check_same_sources(run: Run, more_data: Sequence[str | Path]) -> None:
    """Refuse to resume with further sources that the run did not begin with."""
    if not {*map(source_to_store, more_data)} <= {*run.record().more_data}:
        raise InputError(
            f"{run.path} was started with other sources. Resume without them, or start a new run."
        )


def start_run(trainer: Trainer, manifest: Manifest) -> None:
    """Write a new run's record and manifest, and let the trainer complete the run."""
    trainer.run.begin(trainer.record, manifest)
    _complete(trainer)


def resume_run(trainer: Trainer) -> None:
    """Let the trainer complete a run that was stopped."""
    trainer.run.make_way_for_results(trainer.record)
    _complete(trainer)


def _complete(trainer: Trainer) -> None:
    try:
        trainer.complete_run()
    except KeyboardInterrupt:
        if trainer.record.kind == "imported":  # it has no checkpoint to continue from
            raise
        raise KeyboardInterrupt(f"Continue with `{resume_command(trainer.run)}`.") from None
