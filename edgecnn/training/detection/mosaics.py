"""Augmentation that moves the boxes too. A mosaic shows parts of four photos in one picture."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Indices, Samples
from edgecnn.runtime.preprocessing import PAD_GREY, Pixels
from edgecnn.settings import Augmentation
from edgecnn.training.augment import SAMPLING, Views

Floats = NDArray[np.float64]

_TILES = 4
_MOST_STRETCH = 1.15
# With less of it in view, an object is not learned. With over the second share, it is no
# background either, and so is ignored.
_LEAST_SHARE_TO_LEARN = 0.4
_LEAST_SHARE_TO_IGNORE = 0.1
_CORNERS = [[0, 1], [2, 1], [0, 3], [2, 3]]  # of left, top, right and bottom


@dataclass(frozen=True)
class _Tile:
    photo: int
    edges: Floats  # (2, 2): two corners, as fractions of the picture
    to_photo: Floats  # (2, 3): from fractions of the picture to fractions of the photo


@dataclass(frozen=True)
class Mosaics:
    """One random picture for each of some photos, which looks the same at any resolution.

    Photo i is the first tile of picture i. A picture that is no mosaic has only that tile.
    """

    samples: Samples
    photos: Indices  # (pictures, tiles)
    splits: Floats  # (pictures, 2): where the tiles meet, as fractions
    matrices: Floats  # (pictures, tiles, 2, 2): zoom, rotation and flip
    placements: Floats  # (pictures, tiles, 2), from -0.5 to 0.5
    shifts: Floats  # (pictures, tiles, 2), as fractions of the photo
    colours: Views

    @classmethod
    def draw(
        cls,
        samples: Samples,
        settings: Augmentation,
        rng: np.random.Generator,
        mirrored: NDArray[np.bool_],
    ) -> Self:
        """Draw the pictures. `mirrored` says which to flip, if the settings flip any."""
        count = len(samples)
        others = [rng.permutation(count) for _ in range(_TILES - 1)]
        is_mosaic = rng.random((count, 1)) < settings.mosaic
        # Objects keep their shape, so the zoom is nearly the same along both axes.
        unzoomed = settings.model_copy(update={"zoom_in": 0.0, "zoom_out": 0.0})
        tiles = Views.draw(unzoomed, rng, np.repeat(mirrored, _TILES))
        low, high = np.log([1 - settings.zoom_in, 1 + settings.zoom_out])
        zooms = np.exp(rng.uniform(low, high, (count * _TILES, 1, 1)))
        stretch = _MOST_STRETCH if low < high else 1
        zooms = zooms * stretch ** (rng.uniform(-0.5, 0.5, zooms.shape) * (1, -1))
        return cls(
            samples,
            photos=np.column_stack([np.arange(count), *others]),
            splits=np.where(is_mosaic, rng.uniform(0.25, 0.75, (count, 2)), 1),
            matrices=(tiles.matrices * zooms).reshape(count, _TILES, 2, 2),
            placements=rng.uniform(-0.5, 0.5, (count, _TILES, 2)),
            shifts=tiles.shifts.reshape(count, _TILES, 2),
            colours=replace(Views.draw(settings, rng, mirrored), own_shares=None),
        )

    def show(self, samples: Samples, indices: Indices, size: int | None = None) -> Pixels:
        """Render these pictures from the same photos at any preprocessing, in its input's shape."""
        preprocessing = samples.cache.preprocessing
        sides = np.array([preprocessing.width, preprocessing.height])
        pictures = np.empty((len(indices), *sides[::-1], 3), np.uint8)
        for picture, index in zip(pictures, indices, strict=True):
            for tile in self._tiles(index):
                (left, top), (right, bottom) = np.rint(tile.edges * sides).astype(int)
                view_start, view_end = samples.view(tile.photo)
                matrix = (view_end - view_start)[:, np.newaxis] * tile.to_photo / (*sides, 1)
                # OpenCV counts from the centre of the tile's first pixel.
                matrix[:, 2] = matrix @ (left + 0.5, top + 0.5, 1) + view_start - 0.5
                picture[top:bottom, left:right] = cv2.warpAffine(
                    samples.pixels([tile.photo])[0],
                    matrix,
                    (right - left, bottom - top),
                    flags=SAMPLING,
                    borderValue=(PAD_GREY,) * 3,
                )
        self.colours.recolour(indices, pictures)
        return pictures

    def boxes(self, index: int) -> Floats:
        """Return a picture's boxes as `Samples.boxes` does: class, ignored, and edges in pixels."""
        preprocessing = self.samples.cache.preprocessing
        rows = []
        for tile in self._tiles(index):
            boxes = self.samples.boxes(tile.photo)
            view_start, view_end = self.samples.view(tile.photo)
            in_photo = (boxes[:, 2:][:, _CORNERS] - view_start) / (view_end - view_start)
            moved = (in_photo - tile.to_photo[:, 2]) @ np.linalg.inv(tile.to_photo[:, :2]).T
            whole = np.stack([moved.min(axis=1), moved.max(axis=1)], axis=1)
            shown = whole.clip(*tile.edges)
            areas = [np.diff(corners, axis=1).prod(axis=(1, 2)) for corners in (shown, whole)]
            shares = areas[0] / np.maximum(areas[1], 1e-12)
            boxes[shares < _LEAST_SHARE_TO_LEARN, 1] = 1
            boxes[:, 2:] = (shown * (preprocessing.width, preprocessing.height)).reshape(-1, 4)
            rows.append(boxes[shares >= _LEAST_SHARE_TO_IGNORE])
        return np.vstack(rows)

    def _tiles(self, index: int) -> list[_Tile]:
        preprocessing = self.samples.cache.preprocessing
        sides = np.array([preprocessing.width, preprocessing.height])
        x, y = self.splits[index]
        quarters = [(0, 0, x, y), (x, 0, 1, y), (0, y, x, 1), (x, y, 1, 1)]
        tiles = []
        for number, quarter in enumerate(quarters[: _TILES if x < 1 else 1]):
            photo = int(self.photos[index, number])
            edges = np.reshape(quarter, (2, 2)).astype(float)
            [view_sides] = np.diff(self.samples.view(photo), axis=0)
            matrix = self.matrices[index, number] * sides / view_sides[:, np.newaxis]
            # The photo covers its tile if it is large enough, and otherwise lies inside it.
            slack = np.abs(1 - np.abs(matrix) @ (edges[1] - edges[0]))
            centre = 0.5 + slack * self.placements[index, number] + self.shifts[index, number]
            offset = centre - matrix @ edges.mean(axis=0)
            tiles.append(_Tile(photo, edges, np.column_stack([matrix, offset])))
        return tiles
