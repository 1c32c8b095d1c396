"""Random changes to training pictures. They happen outside the model, so none is exported."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Indices
from edgecnn.runtime.images import Pixels
from edgecnn.settings import Augmentation

_SAMPLING = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_GREY = 128
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


@dataclass(frozen=True)
class Views:
    """A way to show each of some photos, which is the same at any resolution."""

    matrices: NDArray[np.float64]  # (photos, 2, 2): zoom, turn and mirror
    shifts: NDArray[np.float64]  # (photos, 2), as fractions of the side
    gains: NDArray[np.float64]
    colours: NDArray[np.float64] | None  # (photos, 3, 4): new RGB values from the old ones and 1
    holes: NDArray[np.float64] | None  # (photos, 2, 2): two corners, as fractions of the side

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
        colours = _draw_colours(settings, rng, count) if settings.colour or settings.grey else None
        holes = None
        if settings.cutout:
            holes = rng.random((count, 1, 2)) + np.array([[-0.5], [0.5]]) * settings.cutout
        return cls(matrices, shifts, gains, colours, holes)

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
        if self.colours is not None:
            for out, colours in zip(result, self.colours[chosen], strict=True):
                cv2.transform(out, colours, out)
        if self.holes is not None:
            corners = np.round(self.holes[chosen].clip(0, 1) * (width, height)).astype(int)
            for out, ((left, top), (right, bottom)) in zip(result, corners, strict=True):
                out[top:bottom, left:right] = _GREY
        return result


def augment(batch: Pixels, settings: Augmentation, rng: np.random.Generator) -> Pixels:
    """(photos, height, width, 3) in and out."""
    views = Views.draw(settings, rng, rng.random(len(batch)) < 0.5)
    return views.show(np.arange(len(batch)), batch)


def _draw_colours(
    settings: Augmentation, rng: np.random.Generator, count: int
) -> NDArray[np.float64]:
    """Lightness apart, a colour is a point in a plane. Saturation scales it, and hue turns it."""
    contrast, saturation, hue = rng.uniform(-settings.colour, settings.colour, (3, count))
    chroma = (1 + saturation) * (rng.random(count) >= settings.grey) * np.exp(0.5j * np.pi * hue)
    changes = np.zeros((count, 3, 3))
    changes[:, 0, 0] = 1
    changes[:, 1, 1] = changes[:, 2, 2] = chroma.real
    changes[:, 1, 2], changes[:, 2, 1] = -chroma.imag, chroma.imag
    contrast = contrast.reshape(-1, 1, 1)
    matrices = (1 + contrast) * (np.linalg.inv(_TO_YIQ) @ changes @ _TO_YIQ)
    return np.concatenate([matrices, np.repeat(-_GREY * contrast, 3, axis=1)], axis=2)
