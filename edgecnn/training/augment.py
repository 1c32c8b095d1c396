"""Data augmentation. It runs outside the model, so none of it is exported."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Indices, Samples
from edgecnn.runtime.preprocessing import Pixels
from edgecnn.settings import Augmentation

SAMPLING = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_GREY = 128
_WIDEST_CROP = 4 / 3  # its aspect ratio, relative to the photo's
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


@dataclass(frozen=True)
class Views:
    """One random augmentation for each of some photos, which looks the same at any resolution."""

    matrices: NDArray[np.float64]  # (photos, 2, 2): zoom, rotation and flip
    shifts: NDArray[np.float64]  # (photos, 2), as fractions of the width and height
    gains: NDArray[np.float64]  # (photos,): brightness
    colours: NDArray[np.float64] | None  # (photos, 3, 4): new RGB values from the old ones and 1
    cutouts: NDArray[np.float64] | None  # (photos, 2, 2): two corners, as fractions too
    own_shares: NDArray[np.float32] | None  # (photos,): how much of a photo mixup leaves

    @classmethod
    def draw(
        cls, settings: Augmentation, rng: np.random.Generator, mirrored: NDArray[np.bool_]
    ) -> "Views":
        """Draw the views. `mirrored` says which photos to flip, if the settings flip any."""
        count = len(mirrored)
        angles = np.radians(rng.uniform(-settings.rotate, settings.rotate, count))
        cos = np.cos(angles)
        sin = np.sin(angles)
        matrices = np.stack([cos, -sin, sin, cos], axis=1).reshape(count, 2, 2)
        matrices *= 1 + rng.uniform(-settings.zoom_in, settings.zoom_out, (count, 1, 2))
        matrices[mirrored & settings.flip, :, 0] *= -1
        shifts = rng.uniform(-settings.shift, settings.shift, (count, 2))
        gains = 1 + rng.uniform(-settings.brightness, settings.brightness, count)
        colours = _draw_colours(settings, rng, count) if settings.colour or settings.grey else None
        cutouts = None
        if settings.cutout:
            cutouts = rng.random((count, 1, 2)) + np.array([[-0.5], [0.5]]) * settings.cutout
        if settings.flip_vertical:
            matrices[rng.random(count) < 0.5, :, 1] *= -1
        if settings.crop < 1:
            sides = _draw_crops(settings.crop, rng, count)
            matrices *= sides[..., np.newaxis]
            shifts += rng.uniform(-0.5, 0.5, (count, 2)) * (1 - sides)
        own_shares = None
        if settings.mixup:
            is_mixed = rng.random(count) < settings.mixup
            own_shares = np.where(is_mixed, rng.uniform(0.5, 1, count), 1).astype(np.float32)
        return cls(matrices, shifts, gains, colours, cutouts, own_shares)

    def show(self, samples: Samples, indices: Indices, size: int | None = None) -> Pixels:
        """Read these photos, and augment them."""
        return self.apply(indices, samples.pixels(indices), size)

    def apply(self, indices: Indices, batch: Pixels, size: int | None = None) -> Pixels:
        """Augment a batch of the photos at these indices, repeating the edge where it is bare.

        With a `size`, the results are squares of that many pixels.
        """
        source = np.array(batch.shape[2:0:-1])  # width and height
        width, height = (size, size) if size else source.tolist()
        matrices = self.matrices[indices] * source / (width, height)
        # Whole pixels, so that a shift alone does not blur a tiny photo.
        centres = (source - 1) / 2 + np.round(self.shifts[indices] * source)
        offsets = centres - matrices @ (np.array([width - 1, height - 1]) / 2)
        affines = np.concatenate([matrices, offsets[..., np.newaxis]], axis=2)
        result = np.empty((len(batch), height, width, 3), np.uint8)
        for pixels, affine, out in zip(batch, affines, result, strict=True):
            cv2.warpAffine(pixels, affine, (width, height), out, SAMPLING, cv2.BORDER_REPLICATE)
        self.recolour(indices, result)
        return result

    def recolour(self, indices: Indices, result: Pixels) -> None:
        """Make the changes that move nothing, in place."""
        height, width = result.shape[1:3]
        for out, gain in zip(result, self.gains[indices], strict=True):
            if gain != 1:
                cv2.convertScaleAbs(out, out, gain)
        if self.colours is not None:
            for out, colours in zip(result, self.colours[indices], strict=True):
                cv2.transform(out, colours, out)
        if self.cutouts is not None:
            corners = np.round(self.cutouts[indices].clip(0, 1) * (width, height)).astype(int)
            for out, ((left, top), (right, bottom)) in zip(result, corners, strict=True):
                out[top:bottom, left:right] = _GREY
        if self.own_shares is not None:
            partners = np.roll(result, 1, axis=0)
            for out, other, share in zip(result, partners, self.own_shares[indices], strict=True):
                if share < 1:
                    cv2.addWeighted(out, float(share), other, 1 - float(share), 0, out)

    def mix(self, indices: Indices, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Blend a batch's (photos, columns) values as `apply` blends its pixels (mixup)."""
        if self.own_shares is None:
            return values
        shares = self.own_shares[indices, np.newaxis]
        return np.asarray(shares * values + (1 - shares) * np.roll(values, 1, axis=0))


def augment(batch: Pixels, settings: Augmentation, rng: np.random.Generator) -> Pixels:
    """Augment a batch of (photos, height, width, 3) pixels at random."""
    views = Views.draw(settings, rng, rng.random(len(batch)) < 0.5)
    return views.apply(np.arange(len(batch)), batch)


def _draw_crops(least_area: float, rng: np.random.Generator, count: int) -> NDArray[np.float64]:
    """Draw the (photos, 2) widths and heights of random crops, as fractions of the photo's."""
    areas = rng.uniform(least_area, 1, (count, 1))
    aspects = _WIDEST_CROP ** (rng.uniform(-1, 1, (count, 1)) * (1, -1))
    return np.asarray(np.sqrt(areas * aspects).clip(max=1))


def _draw_colours(
    settings: Augmentation, rng: np.random.Generator, count: int
) -> NDArray[np.float64]:
    """Draw colour jitter as (photos, 3, 4) affine maps of RGB.

    In YIQ a colour's chroma is a point in a plane. Saturation scales it, and hue rotates it.
    """
    contrast, saturation, hue = rng.uniform(-settings.colour, settings.colour, (3, count))
    chroma = (1 + saturation) * (rng.random(count) >= settings.grey) * np.exp(0.5j * np.pi * hue)
    changes = np.zeros((count, 3, 3))
    changes[:, 0, 0] = 1
    changes[:, 1, 1] = changes[:, 2, 2] = chroma.real
    changes[:, 1, 2] = -chroma.imag
    changes[:, 2, 1] = chroma.imag
    contrast = contrast.reshape(-1, 1, 1)
    matrices = (1 + contrast) * (np.linalg.inv(_TO_YIQ) @ changes @ _TO_YIQ)
    return np.concatenate([matrices, np.repeat(-_GREY * contrast, 3, axis=1)], axis=2)
