"""Fingerprint every photo once, to find duplicates and outliers."""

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
    """A data set with its fingerprints. Duplicates and outliers are found on first use."""

    dataset: Dataset  # the readable photos
    store: Fingerprints
    fingerprints: dict[str, Fingerprint]  # by hash
    find_near_duplicates: bool

    @classmethod
    def of(cls, dataset: Dataset, *, near_duplicates: bool = True) -> "Scan":
        """Fingerprint the photos that are not in the cache, and drop those that do not decode."""
        store = Fingerprints()
        dataset = dataset.without_unreadable(store.add(dataset.photos))
        return cls(dataset, store, store.of({p.sha256 for p in dataset.photos}), near_duplicates)

    @cached_property
    def files_by_hash(self) -> dict[str, list[Photo]]:
        """The files that have each content. More than one are exact copies."""
        files = defaultdict(list)
        for photo in self.dataset.photos:
            files[photo.sha256].append(photo)
        return dict(files)

    @cached_property
    def outliers(self) -> dict[Photo, Appearance]:
        """The files that are probably not photos of their class, and what each looks like."""
        appearances = {
            sha256: fingerprint.appearance for sha256, fingerprint in self.fingerprints.items()
        }
        return find_outliers(self.dataset.photos, appearances)

    @cached_property
    def near_duplicates(self) -> list[list[str]]:
        """The sets of near-duplicates, as hashes."""
        return self.near_duplicates_among(self.fingerprints)

    def near_duplicates_among(self, hashes: Collection[str]) -> list[list[str]]:
        """Find the sets of near-duplicates among these hashes alone, with no other as a link."""
        if not (self.find_near_duplicates and hashes):
            return []
        return near_duplicate_sets(self._files(hashes), self.store, self.fingerprints)

    @cached_property
    def duplicates(self) -> list[list[Photo]]:
        """Every set of files that show one picture, as exact copies or as near-duplicates."""
        in_near_sets = {sha256 for hashes in self.near_duplicates for sha256 in hashes}
        exact = [
            files
            for sha256, files in self.files_by_hash.items()
            if len(files) > 1 and sha256 not in in_near_sets
        ]
        return [*exact, *map(self._files, self.near_duplicates)]

    def _files(self, hashes: Iterable[str]) -> list[Photo]:
        return [photo for sha256 in hashes for photo in self.files_by_hash[sha256]]
