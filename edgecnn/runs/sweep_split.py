"""The split that a sweep stores, so that all its trials share it whichever release trains them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from edgecnn.data.classes import unmeasured_classes
from edgecnn.data.photos import SPLITS, Dataset, Photo, Split
from edgecnn.data.split.splitter import REASONS, ExclusionReason, SplitResult
from edgecnn.runs.folder import Run
from edgecnn.runs.photos import build_manifest
from edgecnn.runs.records import LeftOut, Manifest, ManifestEntry
from edgecnn.runs.sweeps import SweepFolder
from edgecnn.runtime.errors import InputError
from edgecnn.storage import read_record, record_or_none, set_aside, write_record

CHANGED_PHOTOS = (
    "The photos or their split have changed during the sweep. Put them back as they were, "
    "or start another sweep with --name."
)

_WHY_BY_REASON = {reason: why for why, reason in REASONS.items()}


def store_split(
    folder: SweepFolder, split_result: SplitResult, grouped_by: str | None, own: bool
) -> None:
    """`own` says that the user chose the test photos."""
    manifest = build_manifest(split_result.dataset, split_result.left_out, own, grouped_by)
    stored = record_or_none(folder.split_file, Manifest)
    if stored is None:
        set_aside(folder.split_file)
    if stored != manifest:
        write_record(folder.split_file, manifest)


def load_split(folder: SweepFolder, dataset: Dataset) -> SplitResult:
    """Return the stored split, or raise if these are not the photos that it was made for."""
    manifest = read_record(folder.split_file, Manifest)
    split_result = split_from_manifest(manifest, dataset)
    if labels_and_splits(split_result.dataset.photos) != labels_and_splits(manifest.photos):
        raise InputError(CHANGED_PHOTOS)
    return split_result


def stored_manifests(folder: SweepFolder) -> Iterator[Manifest]:
    """Yield the sweep's own and then its trials', which are all that 0.4.0 and earlier stored."""
    trials = (Run(path).manifest_file for path in sorted(folder.trials_folder.glob("*")))
    for path in (folder.split_file, *trials):
        if manifest := record_or_none(path, Manifest):
            yield manifest


def sweep_of_trial(split_from: str | None, runs_folder: Path) -> SweepFolder | None:
    """Return the sweep that `split_from` names, if a run in `runs_folder` is one of its trials."""
    if split_from is None:
        return None
    folder = SweepFolder(Path(split_from))
    return folder if folder.trials_folder.resolve() == runs_folder.resolve() else None


def labels_and_splits(photos: Iterable[Photo | ManifestEntry]) -> list[tuple[str, str, str]]:
    return sorted((photo.sha256, photo.label, str(photo.split)) for photo in photos)


def split_from_manifest(manifest: Manifest, dataset: Dataset) -> SplitResult:
    """Put each photo where the manifest has it, without looking for near copies again.

    A trial's manifest lacks the training photos beyond `per_class`, and leaves out the test photos
    that a teacher saw. Both go back to their sides. Labels and the user's own split are as they
    are now, so that a change to either shows.
    """
    entries = {entry.sha256: entry for entry in manifest.photos}
    taught = {e.sha256 for e in manifest.left_out if e.reason == REASONS["taught"]}
    left_out = _left_out(manifest, dataset)
    users_sides = {photo.split for photo in dataset.photos} - {"train"}

    def placed(photo: Photo) -> Photo:
        entry = entries.get(photo.sha256)
        side: Split = entry.split if entry else "test" if photo.sha256 in taught else "train"
        if photo.split in ("val", "test") or side in users_sides:
            side = photo.split or "train"
        return replace(photo, split=side, group=entry.group if entry else photo.group)

    kept = replace(dataset, photos=tuple(placed(p) for p in dataset.photos if p not in left_out))
    return SplitResult(kept, left_out, unmeasured_classes(kept))


def _left_out(manifest: Manifest, dataset: Dataset) -> dict[Photo, ExclusionReason]:
    entries, files = defaultdict(list), defaultdict(list)
    for entry in manifest.left_out:
        if entry.reason != REASONS["taught"]:
            entries[entry.sha256].append(entry)
    for photo in dataset.photos:
        files[photo.sha256].append(photo)
    left_out: dict[Photo, ExclusionReason] = {}
    for sha256, unused in entries.items():
        for photo, entry in zip(_likeliest(files[sha256], unused, dataset), unused, strict=False):
            left_out[photo] = _WHY_BY_REASON.get(entry.reason, "leak")
    return left_out


def _likeliest(copies: list[Photo], unused: Sequence[LeftOut], dataset: Dataset) -> list[Photo]:
    """Order identical files: first those that were left out by name, then the least held-out."""
    names = {entry.path for entry in unused}
    return sorted(
        copies,
        key=lambda p: (dataset.name_of(p.path) not in names, SPLITS.index(p.split or "train")),
    )
