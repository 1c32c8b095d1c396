"""Photos as a model sees them: pixels from the cache, and class indices or boxes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgecnn.data.photos import BOXED, SPLITS, Dataset, Photo
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.runtime.card import CLASSIFICATION, DETECTION
from edgecnn.runtime.images import BoxXYXY, Pixels, photo_box_in_input

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Samples:
    photos: Sequence[Photo]
    classes: Sequence[str]
    cache: PixelCache

    def __len__(self) -> int:
        return len(self.photos)

    @property
    def task(self) -> str:
        """The task that the photos are labelled for."""
        return CLASSIFICATION if all(photo.boxes is None for photo in self.photos) else DETECTION

    @cached_property
    def targets(self) -> Indices:
        return np.array([self._numbers[photo.label] for photo in self.photos], np.intp)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes)}

    @cached_property
    def _rarest_classes(self) -> Indices:
        """Of each photo. One that shows nothing comes after the last class."""
        counts = Counter(name for photo in self.photos for name in photo.class_names)
        names = (
            min(sorted(p.class_names), key=counts.__getitem__, default=BOXED) for p in self.photos
        )
        return np.array([self._numbers.get(name, len(self.classes)) for name in names], np.intp)

    def boxes(self, index: int) -> NDArray[np.float64]:
        """A row for each box: class, whether to ignore it, and edges in pixels of the input."""
        photo, view = self.photos[index], self.view(index)
        known = [box for box in photo.boxes or () if box.label in self._numbers]
        corners = self._in_input(photo, [box.edges for box in known])
        centres = corners.mean(axis=1)
        seen = ((view[0] <= centres) & (centres <= view[1])).all(axis=1)
        heads = np.reshape([(self._numbers[box.label], box.ignored) for box in known], (-1, 2))
        heads[~seen, 1] = 1  # outside the region of interest
        return np.hstack([heads, corners.clip(*view).reshape(-1, 4)])

    def view(self, index: int) -> NDArray[np.float64]:
        """Two corners of the part of the input that shows the photo, and not padding."""
        return np.asarray(
            self._in_input(self.photos[index], [self.cache.preprocessing.roi or (0, 0, 1, 1)])[0]
        )

    def in_photo(self, index: int, edges: ArrayLike) -> BoxXYXY:
        """From pixels of the input to fractions of the photo."""
        [(first, last)] = self._in_input(self.photos[index], [(0, 0, 1, 1)])
        fractions = (np.asarray(edges).reshape(2, 2) - first) / (last - first)
        left, top, right, bottom = fractions.clip(0, 1).round(4).ravel().tolist()
        return left, top, right, bottom

    def _in_input(self, photo: Photo, fractions: Sequence[Sequence[float]]) -> NDArray[np.float64]:
        assert photo.size
        first, last = np.reshape(photo_box_in_input(photo.size, self.cache.preprocessing), (2, 2))
        return np.asarray(first + np.reshape(fractions, (-1, 2, 2)) * (last - first))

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
        for target in range(len(self.classes) + 1):
            members = self._rarest_classes[order] == target
            turn[members] = np.arange(members.sum())
        chosen = order[np.argsort(turn, kind="stable")[: max(count, int((turn == 0).sum()))]]
        return replace(self, photos=[self.photos[index] for index in rng.permutation(chosen)])


@dataclass(frozen=True)
class Splits:
    """A run's training, validation and test photos."""

    train: Samples
    val: Samples
    test: Samples

    @classmethod
    def of(cls, dataset: Dataset, classes: Sequence[str], cache: PixelCache) -> "Splits":
        """Group the photos of a data set that has already been split."""
        return cls(*(Samples(dataset.in_split(split), classes, cache) for split in SPLITS))

    @property
    def photos(self) -> list[Photo]:
        """The photos of all three splits."""
        return [*self.train.photos, *self.val.photos, *self.test.photos]

    def with_cache(self, cache: PixelCache) -> "Splits":
        """Read the same photos from another cache, which the caller fills."""
        return Splits(*(replace(split, cache=cache) for split in (self.train, self.val, self.test)))


def keep_readable(dataset: Dataset, cache: PixelCache) -> Dataset:
    """Fill the cache. Files that do not decode are named and left out."""
    return dataset.without_unreadable(cache.add(dataset.photos))
