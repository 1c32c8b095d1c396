"""Preprocessed pixels on disk, keyed by content hash, so that each photo is decoded once."""

import hashlib
from collections.abc import Sequence

import numpy as np

from edgecnn.data.database import CacheTable
from edgecnn.data.photos import Photo
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.preprocessing import Pixels, preprocess


class PixelCache:
    """The model inputs that one preprocessing makes of photos, in a file of their own."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing
        digest = hashlib.sha256(repr(preprocessing).encode()).hexdigest()[:12]
        self._table = CacheTable(
            f"pixels-{preprocessing.width}x{preprocessing.height}-{digest}", ["rgb"]
        )
        self.path = self._table.path

    def __reduce__(self) -> tuple[type["PixelCache"], tuple[Preprocessing]]:
        """Pickle only the preprocessing, so that another process opens the file for itself."""
        return PixelCache, (self.preprocessing,)

    def add(self, photos: Sequence[Photo]) -> dict[str, str]:
        """Decode the photos that are new. Return why each unreadable one failed, by hash."""
        return self._table.fill(
            photos, "Decoding", lambda path: (preprocess(path, self.preprocessing).tobytes(),)
        )

    def read(self, hashes: Sequence[str]) -> Pixels:
        """Return the pixels of these photos as (photos, height, width, 3) uint8."""
        content = b"".join(rgb for (rgb,) in self._table.require(hashes, "rgb"))
        shape = (len(hashes), self.preprocessing.height, self.preprocessing.width, 3)
        return np.frombuffer(content, np.uint8).reshape(shape)


class DownscaledCache(PixelCache):
    """Another cache's pictures, resized as they are read. It suits only a rough comparison."""

    def __init__(self, source: PixelCache, size: int) -> None:
        self._source = source
        self.preprocessing = Preprocessing(size, size)

    def read(self, hashes: Sequence[str]) -> Pixels:
        return np.stack(
            [preprocess(pixels, self.preprocessing) for pixels in self._source.read(hashes)]
        )
