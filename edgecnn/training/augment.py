"""Random changes to training pictures. They happen outside the model, so none is exported."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Indices
from edgecnn.runtime.images import Pixels
from edgecnn.settings import Augmentation

_SAMPLING = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


@dataclass(frozen=True)
class Views:
    """A way to show each of some photos, which is the same at any resolution."""

    matrices: NDArray[np.float64]  # (photos, 2, 2): zoom, turn and mirror
    shifts: NDArray[np.float64]  # (photos, 2), as fractions of the side
    gains: NDArray[np.float64]

    @classmethod
    def draw(
        cls, settings: Augmentation, rng: np.random.Generator, mirrored: NDArray[np.bool_]
    ) -> "Views":
        """`mirrored` has an entry for each photo, which counts only if the settings flip."""
        count = len(mirrored)
        angles = np.radians(rng.uniform(-settings.rotate, settings.rotate, count))
        cos, sin = np.cos(angles), np.sin(angles)
        matrices = np.stack([cos, -sin, sin, cos], axis=1).reshape(count, 2, 2)
        matrices *= 1 + rng.uniform(-settings.zoom_in, settings.zoom_out, (count, 1, 2))
        matrices[mirrored & settings.flip, :, 0] *= -1
        shifts = rng.uniform(-settings.shift, settings.shift, (count, 2))
        gains = 1 + rng.uniform(-settings.brightness, settings.brightness, count)
        return cls(matrices, shifts, gains)

    def show(self, chosen: Indices, batch: Pixels) -> Pixels:
        """`batch` has the chosen photos. What comes into view repeats the edge."""
        _, height, width, _ = batch.shape
        centre, matrices = np.array([width - 1, height - 1]) / 2, self.matrices[chosen]
        # Whole pixels, so that a shift alone does not blur a tiny picture.
        offsets = centre + np.round(self.shifts[chosen] * (width, height)) - matrices @ centre
        maps = np.concatenate([matrices, offsets[..., np.newaxis]], axis=2)
        result = np.empty_like(batch)
        for pixels, map_, gain, out in zip(batch, maps, self.gains[chosen], result, strict=True):
            cv2.warpAffine(pixels, map_, (width, height), out, _SAMPLING, cv2.BORDER_REPLICATE)
            if gain != 1:
                cv2.convertScaleAbs(out, out, gain)
        return result


def augment(batch: Pixels, settings: Augmentation, rng: np.random.Generator) -> Pixels:
    """(photos, height, width, 3) in and out."""
    views = Views.draw(settings, rng, rng.random(len(batch)) < 0.5)
    return views.show(np.arange(len(batch)), batch)
