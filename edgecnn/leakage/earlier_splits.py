"""Reuse the splits of earlier runs, so that a photo that was trained on is never tested on."""

from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from edgecnn.data.photos import Dataset, Split
from edgecnn.runs.finding import RUNS, finished_run
from edgecnn.runs.folder import Run
from edgecnn.runs.records import Manifest, RunRecord
from edgecnn.runtime.errors import InputError
from edgecnn.settings import TrainSettings

FRESH_SPLIT = "none"


def earlier_splits(
    dataset: Dataset, settings: TrainSettings, grouped_by: str | None, beside: Path
) -> tuple[dict[str, Split], list[Path]]:
    """Return the split that earlier runs gave each photo, by hash, and the paths of those runs.

    Unless `split_from` names a run, each photo follows the newest run that has it, in ./runs or
    in the folder `beside`.
    """
    hashes = {photo.sha256 for photo in dataset.photos}
    if settings.split_from == FRESH_SPLIT:
        return {}, []
    if settings.split_from:
        run = finished_run(Path(settings.split_from).expanduser())
        return _splits_of_named_run(run, hashes, settings, grouped_by), [run.path]

    splits: dict[str, Split] = {}
    used_runs = []
    for run, record in _finished_runs(beside):
        if len(splits) == len(hashes):
            break
        manifest = run.manifest()
        if not _splits_alike(record, manifest, settings, grouped_by):
            continue
        # Where the user chose the test split, the other photos had no chance of being in it.
        if manifest.own_test_split != dataset.has_own_test_split:
            continue
        if new_splits := _splits_by_hash(manifest, hashes - splits.keys()):
            splits |= new_splits
            used_runs.append(run.path)
    return splits, used_runs


def _splits_of_named_run(
    run: Run, hashes: Set[str], settings: TrainSettings, grouped_by: str | None
) -> dict[str, Split]:
    record = run.record()
    manifest = run.manifest()
    if not _splits_alike(record, manifest, settings, grouped_by):
        raise InputError(
            f"{run.path} was split with other fractions or groups (val_fraction "
            f"{record.settings.val_fraction:g}, test_fraction {record.settings.test_fraction:g}"
            f", group_by {manifest.grouped_by or 'none'!r}). Use those, or drop --split-from."
        )
    splits = _splits_by_hash(manifest, hashes)
    if not splits:
        raise InputError(f"{run.path} has none of these photos. Drop --split-from.")
    return splits


def _splits_by_hash(manifest: Manifest, hashes: Set[str]) -> dict[str, Split]:
    return {entry.sha256: entry.split for entry in manifest.photos if entry.sha256 in hashes}


def _splits_alike(
    record: RunRecord, manifest: Manifest, settings: TrainSettings, grouped_by: str | None
) -> bool:
    return (
        record.settings.val_fraction == settings.val_fraction
        and record.settings.test_fraction == settings.test_fraction
        and manifest.grouped_by == grouped_by
    )


def _finished_runs(beside: Path) -> list[tuple[Run, RunRecord]]:
    """List the finished runs in `beside` and in ./runs, newest first, without encoders."""
    runs = {}
    for folder in (beside, RUNS):
        for path in folder.glob("*/run.json"):
            with suppress(InputError):  # other tools write a run.json too
                run = Run(path.parent)
                record = run.record()
                if record.finished and record.kind != "encoder":
                    runs[record.finished, path.resolve()] = run, record
    return [runs[key] for key in sorted(runs, reverse=True)]
