"""Photos as a model sees them: pixels from the cache, and class indices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.cache import PixelCache
from edgecnn.data.photos import Dataset, Photo
from edgecnn.runtime.images import Pixels

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Samples:
    photos: Sequence[Photo]
    classes: Sequence[str]
    cache: PixelCache

    def __len__(self) -> int:
        return len(self.photos)

    @cached_property
    def targets(self) -> Indices:
        index = {name: number for number, name in enumerate(self.classes)}
        return np.array([index[photo.label] for photo in self.photos], np.intp)

    def pixels(self, indices: Indices | Sequence[int]) -> Pixels:
        return self.cache.read([self.photos[index].sha256 for index in indices])

    def batches(self, size: int = 32) -> Iterator[Pixels]:
        for start in range(0, len(self), size):
            yield self.pixels(range(start, min(start + size, len(self))))

    def balanced_sample(self, count: int, seed: int) -> "Samples":
        """Up to `count` photos, shuffled, taken from each class in turn and never from none."""
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(self))
        turn = np.empty(len(self), np.intp)
        for target in range(len(self.classes)):
            members = self.targets[order] == target
            turn[members] = np.arange(members.sum())
        chosen = order[np.argsort(turn, kind="stable")[: max(count, len(self.classes))]]
        return replace(self, photos=[self.photos[index] for index in rng.permutation(chosen)])


def keep_readable(dataset: Dataset, cache: PixelCache) -> Dataset:
    """Fill the cache. Files that do not decode are named and left out."""
    return dataset.without_unreadable(cache.add(dataset.photos))
