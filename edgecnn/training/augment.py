"""Random changes to training pictures. They happen outside the model, so none is exported."""

import math

import numpy as np
from PIL import Image

from edgecnn.runtime.images import Pixels
from edgecnn.settings import Augmentation


def augment(batch: Pixels, settings: Augmentation, rng: np.random.Generator) -> Pixels:
    """(photos, height, width, 3) in and out."""
    result = np.stack([_move(pixels, settings, rng) for pixels in batch])
    if settings.flip:
        mirrored = rng.random(len(batch)) < 0.5
        result[mirrored] = result[mirrored, :, ::-1]
    if settings.brightness:
        gain = 1 + rng.uniform(-settings.brightness, settings.brightness, (len(batch), 1, 1, 1))
        result = (result * gain).round().clip(0, 255).astype(np.uint8)
    return result


def _move(pixels: Pixels, settings: Augmentation, rng: np.random.Generator) -> Pixels:
    """Shift, zoom and turn in one resampling. What comes into view repeats the edge."""
    size = np.array(pixels.shape[1::-1])
    # Whole pixels, so that a shift alone does not blur a tiny picture.
    shift = np.round(rng.uniform(-settings.shift, settings.shift, 2) * size)
    angle = math.radians(rng.uniform(-settings.rotate, settings.rotate))
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    matrix = turn * (1 + rng.uniform(-settings.zoom_in, settings.zoom_out, 2))
    margin = math.ceil((abs(matrix) @ size / 2 + abs(shift) - size / 2).clip(0).max())
    padded = np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)), "edge")
    offset = margin + size / 2 + shift - matrix @ size / 2
    moved = Image.fromarray(padded).transform(
        tuple(size.tolist()),
        Image.Transform.AFFINE,
        np.column_stack([matrix, offset]).ravel().tolist(),
        Image.Resampling.BILINEAR,
    )
    return np.asarray(moved)
