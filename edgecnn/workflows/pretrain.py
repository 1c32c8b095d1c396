"""`edgecnn pretrain`: train an encoder by self-supervision, on photos without labels."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from edgecnn.data.bit_depth import with_bit_depth
from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.formats import read_classes
from edgecnn.data.readers.sources import locate, short_name, source_to_store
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
from edgecnn.runs.records import History, Manifest, RunRecord
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import counted
from edgecnn.settings import ResolvedTraining, TrainSettings
from edgecnn.trainers.lifecycle import NewRun, record_for_resuming, resume_run, start_run
from edgecnn.trainers.prepare import choose_splits, scan_dataset
from edgecnn.trainers.protocol import Trainer
from edgecnn.training.defaults import choose_encoder, choose_pretraining

logger = logging.getLogger(__name__)

_FEWEST_PHOTOS = 16


@dataclass(frozen=True)
class PretrainResult:
    """A finished pretraining run."""

    run: Path
    report: Path
    settings: ResolvedTraining
    photos: int  # that the encoder learned from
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
    """Train an encoder on unlabelled photos (SimSiam), for `train` to start from.

    `labels` is the labelled data that the encoder is meant for. Its validation photos measure the
    encoder, and its test photos are kept out of pretraining.
    """
    settings = settings or TrainSettings()
    require_training("Pretraining", tensorboard=settings.tensorboard)
    if resume:
        run = settle(_resume(data, labels, settings, out))
    else:
        run = settle(_start(data, labels, settings, out, force))
    return PretrainResult(
        run=run.path,
        report=write_report(run),
        settings=run.record().settings,
        photos=len(run.manifest().unlabelled),
        history=run.history(),
    )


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
    unlabelled = read_unlabelled(root)
    settings = choose_encoder(settings, unlabelled)
    if labels is None:
        labelled = Dataset(root, (), ())
        held_out = likely_test_photos(unlabelled, settings)
    else:
        labelled, held_out = _split_labelled(labels, settings, run)
    pool = pretraining_pool(unlabelled, [*unlabelled.in_split("test"), *held_out], settings)
    if len(pool.photos) < _FEWEST_PHOTOS:
        raise InputError(
            f"{root} has {counted(len(pool.photos), 'photo')} to pretrain on, once test photos "
            "are set aside. Self-supervision needs thousands."
        )
    resolved = choose_pretraining(settings, len(pool.photos))
    preprocessing = with_bit_depth(resolved.preprocessing, pool)
    record = replace(
        NewRun(run, data, pool).record(resolved, labelled.classes, preprocessing),
        encoder=True,
        labels=None if labels is None else source_to_store(labels),
    )
    manifest = replace(
        build_manifest(labelled, {}, labelled.has_own_test_split, None),
        skipped=pool.skipped,
        unlabelled=build_manifest(pool, {}, False, None).photos,
    )
    start_run(_make_trainer(run, record, manifest, pool, labelled), manifest)
    return run


def _resume(
    data: str | Path | None, labels: str | Path | None, settings: TrainSettings, out: Path | None
) -> Run:
    run = run_to_resume(out)
    stored = run.record()
    if stored.kind != "encoder":
        raise InputError(
            f"{run.path} is not a pretraining run. Continue it with `{resume_command(run)}`."
        )
    if stored.finished:  # it was stopped between finishing and taking its predecessor's place
        return run
    record = record_for_resuming(run, settings, data)
    if labels and record.labels:
        record = replace(record, labels=source_to_store(labels))
    unlabelled = read_unlabelled(locate(record.data))
    labelled = read_classes(locate(record.labels)) if record.labels else unlabelled
    resume_run(_make_trainer(run, record, run.manifest(), unlabelled, labelled))
    return run


def _split_labelled(
    labels: str | Path, settings: TrainSettings, run: Run
) -> tuple[Dataset, list[Photo]]:
    """Split the labelled data as `train` will. Also return the photos to keep from the encoder."""
    scan, grouped_by = scan_dataset(read_classes(locate(labels)), settings)
    split_result = choose_splits(scan, grouped_by, settings, run.path.parent)
    # A photo that `train` leaves out may share a group with a test photo.
    return split_result.dataset, [*split_result.dataset.in_split("test"), *split_result.left_out]


def _make_trainer(
    run: Run, record: RunRecord, manifest: Manifest, unlabelled: Dataset, labelled: Dataset
) -> Trainer:
    """Decode the manifest's photos, build the encoder, and say what is about to be trained."""
    # Imported late: the framework takes seconds, and bad input should not wait for it.
    from edgecnn.trainers.encoder_trainer import EncoderTrainer

    cache = PixelCache(record.preprocessing)
    pool = Samples(load_entries(manifest.unlabelled, unlabelled, cache), [NO_LABEL], cache)
    training, val = (
        Samples(load_entries(entries, labelled, cache), record.classes, cache)
        for entries in (manifest.in_split("train"), manifest.in_split("val"))
    )
    trainer = EncoderTrainer(run, record, pool, (training, val) if val else None)
    settings = record.settings
    logger.info(
        f"Pretraining {settings.model} at {settings.size} px on {settings.views} views of each of "
        f"{counted(len(pool), 'photo')}, in {trainer.dtype_policy}, on {trainer.hardware_name}."
    )
    return trainer
