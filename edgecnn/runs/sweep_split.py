"""The split that a sweep stores, so that all its trials share it whichever release trains them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from edgecnn.data.classes import unmeasured_classes
from edgecnn.data.photos import SPLITS, Dataset, Photo, Split
from edgecnn.data.split.exclusions import ExclusionReason, LeftOut
from edgecnn.data.split.splitter import SplitResult
from edgecnn.runs.folder import Run
from edgecnn.runs.photos import build_manifest
from edgecnn.runs.records import Manifest, ManifestEntry
from edgecnn.runs.sweeps import SweepFolder
from edgecnn.runtime.errors import InputError
from edgecnn.storage import read_record, record_or_none, set_aside, write_record

CHANGED_PHOTOS = (
    "The photos or their split have changed during the sweep. Put them back as they were, "
    "or start another sweep with --name."
)


def store_split(
    folder: SweepFolder, split_result: SplitResult, grouped_by: str | None, own_test_split: bool
) -> None:
    """Write a sweep's split.json. `own_test_split` says that the user chose the test photos."""
    manifest = build_manifest(
        split_result.dataset, split_result.left_out, own_test_split, grouped_by
    )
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
    """Yield the sweep's manifest and then its trials', which are all that 0.4.0 stored."""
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
    """Return (hash, label, split) of each photo, sorted, for comparing two splits."""
    return sorted((photo.sha256, photo.label, str(photo.split)) for photo in photos)


def split_from_manifest(manifest: Manifest, dataset: Dataset) -> SplitResult:
    """Put each photo where the manifest has it, without looking for near-duplicates again.

    A trial's manifest lacks the training photos beyond `per_class`, and leaves out the test photos
    that a teacher saw. Both go back to their splits. Labels and a split that the user made are
    taken as they are now, so that a change to either shows.
    """
    entries = {entry.sha256: entry for entry in manifest.photos}
    seen_by_parent = {e.sha256 for e in manifest.left_out if e.cause == "taught"}
    left_out = _left_out_photos(manifest, dataset)
    user_splits = {photo.split for photo in dataset.photos} - {"train"}

    def with_split(photo: Photo) -> Photo:
        entry = entries.get(photo.sha256)
        unlisted: Split = "test" if photo.sha256 in seen_by_parent else "train"
        split = entry.split if entry else unlisted
        if photo.split in ("val", "test") or split in user_splits:
            split = photo.split or "train"
        return replace(photo, split=split, group=entry.group if entry else photo.group)

    kept = replace(
        dataset, photos=tuple(with_split(p) for p in dataset.photos if p not in left_out)
    )
    return SplitResult(kept, left_out, unmeasured_classes(kept))


def _left_out_photos(manifest: Manifest, dataset: Dataset) -> dict[Photo, ExclusionReason]:
    entries = defaultdict(list)
    for entry in manifest.left_out:
        if entry.cause != "taught":
            entries[entry.sha256].append(entry)
    files = defaultdict(list)
    for photo in dataset.photos:
        files[photo.sha256].append(photo)
    left_out: dict[Photo, ExclusionReason] = {}
    for sha256, left_out_entries in entries.items():
        copies = _likeliest_left_out_first(files[sha256], left_out_entries, dataset)
        for photo, entry in zip(copies, left_out_entries, strict=False):
            left_out[photo] = entry.cause
    return left_out


def _likeliest_left_out_first(
    copies: list[Photo], left_out_entries: Sequence[LeftOut], dataset: Dataset
) -> list[Photo]:
    """Order identical files: first those that were left out by name, then the least held-out."""
    names = {entry.path for entry in left_out_entries}
    return sorted(
        copies,
        key=lambda p: (dataset.name_of(p.path) not in names, SPLITS.index(p.split or "train")),
    )
