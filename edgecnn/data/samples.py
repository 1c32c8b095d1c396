"""Photos as a model sees them: pixels from the cache, and class indices or boxes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgecnn.data.photos import BOXED, SPLITS, Dataset, Photo
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.runtime.card import CLASSIFICATION, DETECTION, Preprocessing
from edgecnn.runtime.preprocessing import BoxXYXY, Pixels, photo_box_in_input

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Samples:
    """A list of photos, with access to their model inputs and their targets."""

    photos: Sequence[Photo]
    classes: Sequence[str]
    cache: PixelCache
    # Class probabilities by hash, for the photos whose label is a teacher's guess.
    soft_labels: Mapping[str, NDArray[np.float32]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.photos)

    @property
    def task(self) -> str:
        """The task that the photos are labelled for."""
        return CLASSIFICATION if all(photo.boxes is None for photo in self.photos) else DETECTION

    @cached_property
    def targets(self) -> Indices:
        """Each photo's class index, as (photos,)."""
        return np.array([self._class_indices[photo.label] for photo in self.photos], np.intp)

    @cached_property
    def _class_indices(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes)}

    @cached_property
    def _rarest_classes(self) -> Indices:
        """The index of each photo's rarest class, or the number of classes if it shows none."""
        counts = Counter(name for photo in self.photos for name in photo.class_names)
        indices = []
        for photo in self.photos:
            rarest = min(sorted(photo.class_names), key=counts.__getitem__, default=BOXED)
            indices.append(self._class_indices.get(rarest, len(self.classes)))
        return np.array(indices, np.intp)

    def boxes(self, index: int) -> NDArray[np.float64]:
        """Return a photo's boxes as (boxes, 6): class index, ignored, and XYXY in input pixels."""
        photo = self.photos[index]
        view = self.view(index)
        boxes = [box for box in photo.boxes or () if box.label in self._class_indices]
        corners = self._to_input_pixels(photo, [box.edges for box in boxes])
        centres = corners.mean(axis=1)
        is_in_view = ((view[0] <= centres) & (centres <= view[1])).all(axis=1)
        labels = np.reshape([(self._class_indices[b.label], b.ignored) for b in boxes], (-1, 2))
        labels[~is_in_view, 1] = 1  # ignore what is outside the region of interest
        return np.hstack([labels, corners.clip(*view).reshape(-1, 4)])

    def view(self, index: int) -> NDArray[np.float64]:
        """Return the (2, 2) corners of the part of the input that shows the photo, not padding."""
        return np.asarray(
            self._to_input_pixels(
                self.photos[index], [self.cache.preprocessing.roi or (0, 0, 1, 1)]
            )[0]
        )

    def in_photo(self, index: int, edges: ArrayLike) -> BoxXYXY:
        """Convert a box from pixels of the model's input to fractions of the photo."""
        [(top_left, bottom_right)] = self._to_input_pixels(self.photos[index], [(0, 0, 1, 1)])
        fractions = (np.asarray(edges).reshape(2, 2) - top_left) / (bottom_right - top_left)
        left, top, right, bottom = fractions.clip(0, 1).round(4).ravel().tolist()
        return left, top, right, bottom

    def _to_input_pixels(
        self, photo: Photo, fractions: Sequence[Sequence[float]]
    ) -> NDArray[np.float64]:
        """Convert (boxes, 4) fractions of a photo to (boxes, 2, 2) corners in input pixels."""
        assert photo.size
        top_left, bottom_right = np.reshape(
            photo_box_in_input(photo.size, self.cache.preprocessing), (2, 2)
        )
        return np.asarray(top_left + np.reshape(fractions, (-1, 2, 2)) * (bottom_right - top_left))

    def pixels(self, indices: Indices | Sequence[int]) -> Pixels:
        """Return these photos as (photos, height, width, 3) uint8."""
        return self.cache.read([self.photos[index].sha256 for index in indices])

    def batches(self, size: int = 32) -> Iterator[Pixels]:
        """Yield the pixels of all the photos, in order, `size` at a time."""
        for start in range(0, len(self), size):
            yield self.pixels(range(start, min(start + size, len(self))))

    def decoded_as(self, preprocessing: Preprocessing) -> "Samples":
        """Return the same photos with another preprocessing, and decode any that need it."""
        if preprocessing == self.cache.preprocessing:
            return self
        cache = PixelCache(preprocessing)
        cache.add(self.photos)
        return replace(self, cache=cache)

    def at_size(self, size: int) -> "Samples":
        """Return the same photos as squares of another size."""
        return self.decoded_as(replace(self.cache.preprocessing, width=size, height=size))

    def balanced_sample(self, count: int, seed: int) -> "Samples":
        """Draw `count` photos from the classes in turn, and shuffle them.

        Every class gets at least one, even if that makes more than `count`.
        """
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(self))
        rank_in_class = np.empty(len(self), np.intp)
        for target in range(len(self.classes) + 1):
            members = self._rarest_classes[order] == target
            rank_in_class[members] = np.arange(members.sum())
        class_count = int((rank_in_class == 0).sum())
        chosen = order[np.argsort(rank_in_class, kind="stable")[: max(count, class_count)]]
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

    def decoded_as(self, preprocessing: Preprocessing) -> "Splits":
        """Return the same photos with another preprocessing, and decode any that need it."""
        return Splits(*(s.decoded_as(preprocessing) for s in (self.train, self.val, self.test)))


def keep_readable(dataset: Dataset, cache: PixelCache) -> Dataset:
    """Fill the cache, and drop the files that do not decode, with a warning for each."""
    return dataset.without_unreadable(cache.add(dataset.photos))
