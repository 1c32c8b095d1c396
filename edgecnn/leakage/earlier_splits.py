"""The sides that earlier runs gave to photos, which a new run on the same photos keeps."""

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
    """By hash, from the newest run in ./runs or in `beside` that has the photo; and those runs."""
    hashes = {photo.sha256 for photo in dataset.photos}
    if settings.split_from == FRESH_SPLIT:
        return {}, []
    if settings.split_from:
        run = finished_run(Path(settings.split_from).expanduser())
        record, manifest = run.record(), run.manifest()
        if not _splits_alike(record, manifest, settings, grouped_by):
            raise InputError(
                f"{run.path} was split with other fractions or groups (val_fraction "
                f"{record.settings.val_fraction:g}, test_fraction {record.settings.test_fraction:g}"
                f", group_by {manifest.grouped_by or 'none'!r}). Use those, or drop --split-from."
            )
        if not (sides := _sides(manifest, hashes)):
            raise InputError(f"{run.path} has none of these photos. Drop --split-from.")
        return sides, [run.path]

    sides, used = {}, []
    for run, record in _finished_runs(beside):
        if len(sides) == len(hashes):
            break
        manifest = run.manifest()
        alike = _splits_alike(record, manifest, settings, grouped_by)
        # With a test split of the user's own, the other photos had no chance of being in it.
        alike &= manifest.own_test_split == dataset.has_own_test_split
        if alike and (found := _sides(manifest, hashes - sides.keys())):
            sides |= found
            used.append(run.path)
    return sides, used


def _sides(manifest: Manifest, hashes: Set[str]) -> dict[str, Split]:
    return {entry.sha256: entry.split for entry in manifest.photos if entry.sha256 in hashes}


def _splits_alike(
    record: RunRecord, manifest: Manifest, settings: TrainSettings, grouped_by: str | None
) -> bool:
    before, now = ((s.val_fraction, s.test_fraction) for s in (record.settings, settings))
    return before == now and manifest.grouped_by == grouped_by


def _finished_runs(beside: Path) -> list[tuple[Run, RunRecord]]:
    """Newest first."""
    found = {}
    for folder in (beside, RUNS):
        for path in folder.glob("*/run.json"):
            with suppress(InputError):  # other tools write a run.json too
                run = Run(path.parent)
                if (record := run.record()).finished and record.kind != "encoder":
                    found[record.finished, path.resolve()] = run, record
    return [found[key] for key in sorted(found, reverse=True)]
