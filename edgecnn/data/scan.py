"""Look at every photo once, and find the copies and the files that do not belong."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from edgecnn.data.dedup.fingerprints import Fingerprint, Fingerprints
from edgecnn.data.dedup.search import near_duplicate_sets
from edgecnn.data.outliers import Appearance, find_outliers
from edgecnn.data.photos import Dataset, Photo


@dataclass(frozen=True)
class Scan:
    dataset: Dataset  # the readable photos
    store: Fingerprints
    fingerprints: dict[str, Fingerprint]  # by hash
    find_near_duplicates: bool

    @classmethod
    def of(cls, dataset: Dataset, *, near_duplicates: bool = True) -> "Scan":
        store = Fingerprints()
        dataset = dataset.without_unreadable(store.add(dataset.photos))
        return cls(dataset, store, store.of({p.sha256 for p in dataset.photos}), near_duplicates)

    @cached_property
    def files_by_hash(self) -> dict[str, list[Photo]]:
        files = defaultdict(list)
        for photo in self.dataset.photos:
            files[photo.sha256].append(photo)
        return dict(files)

    @cached_property
    def outliers(self) -> dict[Photo, Appearance]:
        appearances = {sha256: mark.appearance for sha256, mark in self.fingerprints.items()}
        return find_outliers(self.dataset.photos, appearances)

    @cached_property
    def near_duplicates(self) -> list[list[str]]:
        return self.near_duplicates_among(self.fingerprints)

    def near_duplicates_among(self, hashes: Collection[str]) -> list[list[str]]:
        """Sets of hashes. No other photo can link two of these."""
        if not (self.find_near_duplicates and hashes):
            return []
        return near_duplicate_sets(self._files(hashes), self.store, self.fingerprints)

    @cached_property
    def duplicates(self) -> list[list[Photo]]:
        """Every set of files that show one picture, exactly or nearly."""
        near = {sha256 for hashes in self.near_duplicates for sha256 in hashes}
        exact = [files for h, files in self.files_by_hash.items() if files[1:] and h not in near]
        return [*exact, *map(self._files, self.near_duplicates)]

    def _files(self, hashes: Iterable[str]) -> list[Photo]:
        return [photo for sha256 in hashes for photo in self.files_by_hash[sha256]]
