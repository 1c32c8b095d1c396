"""edgecnn pretrain"""

import logging
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from edgecnn import __version__
from edgecnn.data.bit_depth import with_bit_depth
from edgecnn.data.photos import Dataset
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.sources import locate, read_classes, short_name, source_to_store
from edgecnn.data.readers.unlabelled import NO_LABEL, read_unlabelled
from edgecnn.data.samples import Samples
from edgecnn.extras import require_training
from edgecnn.leakage.pretraining import likely_test_photos, pretraining_pool
from edgecnn.locking import holding_locks
from edgecnn.reports.run import write_report
from edgecnn.results import short_repr
from edgecnn.runs.finding import resume_command
from edgecnn.runs.folder import Run
from edgecnn.runs.photos import build_manifest, load_entries
from edgecnn.runs.placing import place_run, refuse_among_photos, run_to_resume, settle
from edgecnn.runs.records import RUN_FORMAT, History, Manifest, RunRecord
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.errors import InputError
from edgecnn.settings import ResolvedTraining, TrainSettings
from edgecnn.text import counted
from edgecnn.trainers.prepare import choose_splits, scan_dataset
from edgecnn.training.defaults import choose_encoder, choose_pretraining
from edgecnn.workflows.train import resumed_settings

logger = logging.getLogger(__name__)

_FEWEST_PHOTOS = 16


@dataclass(frozen=True)
class PretrainResult:
    run: Path
    report: Path
    settings: ResolvedTraining
    photos: int
    history: History

    def __fspath__(self) -> str:
        """Return the run folder, so that this result can be passed on as a path."""
        return str(self.run)

    def __repr__(self) -> str:
        return short_repr(self, run=self.run, model=self.settings.model, photos=self.photos)


@holding_locks()
def pretrain(
    data: str | Path | None,
    settings: TrainSettings | None = None,
    *,
    labels: str | Path | None = None,
    out: Path | None = None,
    resume: bool = False,
    force: bool = False,
) -> PretrainResult:
    """Train an encoder without labels, for `train` to start from.

    `labels` is the labelled data that it is meant for. Its validation photos measure the encoder,
    and its test photos are kept from it.
    """
    settings = settings or TrainSettings()
    require_training("Pretraining", tensorboard=settings.tensorboard)
    run = (
        _resume(data, labels, settings, out)
        if resume
        else _start(data, labels, settings, out, force)
    )
    run = settle(run)
    photos = len(run.manifest().unlabelled)
    return PretrainResult(run.path, write_report(run), run.record().settings, photos, run.history())


def _start(
    data: str | Path | None,
    labels: str | Path | None,
    settings: TrainSettings,
    out: Path | None,
    force: bool,
) -> Run:
    if data is None:
        raise InputError("pretrain needs photos. Give a folder of them; they need no labels.")
    root = locate(data)
    run = place_run(out, root, f"{short_name(data)}-encoder", force=force)
    if labels is not None:
        refuse_among_photos(run.path, locate(labels))
    found = read_unlabelled(root)
    settings = choose_encoder(settings, found)
    if labels is None:
        labelled, tests = Dataset(root, (), ()), likely_test_photos(found, settings)
    else:
        scan, grouped_by = scan_dataset(read_classes(locate(labels)), settings)
        split_result = choose_splits(scan, grouped_by, settings, run.path.parent)
        # What `train` leaves out may share a group with a test photo.
        labelled, tests = (
            split_result.dataset,
            [*split_result.dataset.in_split("test"), *split_result.left_out],
        )
    pool = pretraining_pool(found, [*found.in_split("test"), *tests], settings)
    if len(pool.photos) < _FEWEST_PHOTOS:
        raise InputError(
            f"{root} has {counted(len(pool.photos), 'photo')} to pretrain on, once test photos "
            "are set aside. Self-supervision needs thousands."
        )
    record = RunRecord(
        format=RUN_FORMAT,
        task=CLASSIFICATION,
        data=source_to_store(data),
        classes=labelled.classes,
        preprocessing=with_bit_depth(settings.preprocessing, pool),
        settings=choose_pretraining(settings, len(pool.photos)),
        versions={"edgecnn": __version__},
        started=datetime.now(UTC),
        encoder=True,
        labels=None if labels is None else source_to_store(labels),
    )
    manifest = replace(
        build_manifest(labelled, {}, labelled.has_own_test_split, None),
        skipped=pool.skipped,
        unlabelled=build_manifest(pool, {}, False, None).photos,
    )
    return _train_in(run, record, manifest, (pool, labelled), is_new=True)


def _resume(
    data: str | Path | None, labels: str | Path | None, settings: TrainSettings, out: Path | None
) -> Run:
    run = run_to_resume(out)
    record = run.record()
    if record.kind != "encoder":
        raise InputError(f"{run.path} is no pretraining. Continue it with `{resume_command(run)}`.")
    if record.finished:  # it was stopped between finishing and taking its predecessor's place
        return run
    record = replace(
        record,
        settings=resumed_settings(run, settings),
        data=record.data if data is None else source_to_store(data),
        labels=source_to_store(labels) if labels and record.labels else record.labels,
    )
    pool = read_unlabelled(locate(record.data))
    labelled = read_classes(locate(record.labels)) if record.labels else pool
    return _train_in(run, record, run.manifest(), (pool, labelled), is_new=False)


def _train_in(
    run: Run,
    record: RunRecord,
    manifest: Manifest,
    sources: tuple[Dataset, Dataset],
    *,
    is_new: bool,
) -> Run:
    # Imported late: the framework takes seconds, and bad input should not wait for it.
    from edgecnn.trainers.keras_trainer import new_encoder
    from edgecnn.training.baseline import finish_encoder
    from edgecnn.training.hardware import find_hardware
    from edgecnn.training.simsiam import pretrain_encoder
    from edgecnn.training.tensorboard import log_to_tensorboard

    settings, cache = record.settings, PixelCache(record.preprocessing)
    pool = Samples(load_entries(manifest.unlabelled, sources[0], cache), [NO_LABEL], cache)
    training, val = (
        Samples(load_entries(entries, sources[1], cache), record.classes, cache)
        for entries in (manifest.in_split("train"), manifest.in_split("val"))
    )
    labelled = (training, val) if val else None

    hardware, encoder = find_hardware(), new_encoder(settings)
    policy = hardware.dtype_policy(settings.precision, encoder)
    logger.info(
        f"Pretraining {settings.model} at {settings.size} px on {settings.views} views of each of "
        f"{counted(len(pool), 'photo')}, in {policy}, on {hardware.name}."
    )
    if is_new:
        run.begin(record, manifest)
    else:
        run.make_way_for_results(record)
    try:
        with log_to_tensorboard(run.tensorboard_folder if settings.tensorboard else None):
            encoder, history = pretrain_encoder(
                encoder, pool, labelled, settings, policy, run.checkpoint_file
            )
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"Continue with `{resume_command(run)}`.") from None
    finish_encoder(run, record, encoder, history)
    run.checkpoint_file.unlink()
    return run
