"""The one preprocessing path. Training, calibration, scoring and prediction all come here.

Exported models depend on these exact pixels, so a change needs a new `Preprocessing` field.
"""

from __future__ import annotations

import math
import os
from functools import lru_cache
from typing import Any, Tuple, Union

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.pictures import read_picture, to_upright_rgb

Pixels = NDArray[np.uint8]
Size = Tuple[int, int]  # width and height
BoxXYXY = Tuple[float, float, float, float]  # left, top, right and bottom
ImageSource = Union[str, "os.PathLike[str]", Image.Image, Pixels]

_PAD_GREY = 128
# Under this, whole pixels are too coarse a grid.
_LEAST_BLOCK = 2
# Larger scratch arrays get fresh pages from the system each time, which costs more than the sums.
_VALUES_AT_ONCE = 55_000
# JPEGs decode at 1/2 to 1/8 scale as long as this many pixels remain for each one kept.
_DRAFT_OVERSAMPLING = 2


def preprocess(source: ImageSource, rule: Preprocessing) -> Pixels:
    """A file, a Pillow image or an RGB uint8 array, as (height, width, 3) RGB uint8."""
    return preprocess_with_size(source, rule)[0]


def preprocess_with_size(source: ImageSource, rule: Preprocessing) -> tuple[Pixels, Size]:
    """Also gives the size of the upright photo."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3:
            raise InputError(
                f"A frame must be RGB uint8 of shape (height, width, 3), "
                f"not {source.dtype} of shape {source.shape}."
            )
        return _resize(source, rule), (source.shape[1], source.shape[0])
    if isinstance(source, Image.Image):
        picture = to_upright_rgb(
            source, colour_managed=rule.colour_managed, bit_depth=rule.bit_depth
        )
        return _resize(np.asarray(picture), rule), picture.size
    picture = _decode(source, rule)
    return _resize(np.asarray(picture), rule), picture.info["upright_size"]


def photo_box_in_input(photo: Size, rule: Preprocessing) -> BoxXYXY:
    """Where a photo's left, top, right and bottom fall, in pixels of the model's input."""
    box, size, _ = _layout(photo, rule)
    across, down = size[0] / (box[2] - box[0]), size[1] / (box[3] - box[1])
    left = (rule.width - size[0]) // 2 - box[0] * across
    top = (rule.height - size[1]) // 2 - box[1] * down
    return left, top, left + photo[0] * across, top + photo[1] * down


def _decode(path: str | os.PathLike[str], rule: Preprocessing) -> Image.Image:
    left, top, right, bottom = rule.roi or (0, 0, 1, 1)
    side = math.ceil(
        _DRAFT_OVERSAMPLING * max(rule.width / (right - left), rule.height / (bottom - top))
    )
    return read_picture(path, side, colour_managed=rule.colour_managed, bit_depth=rule.bit_depth)


def _layout(photo: Size, rule: Preprocessing) -> tuple[BoxXYXY, Size, float]:
    """The part of the photo that is kept, the size that it gets, and the least that it shrinks."""
    left, top, right, bottom = rule.roi or (0, 0, 1, 1)
    columns, rows = photo
    x, y = left * columns, top * rows
    width, height = (right - left) * columns, (bottom - top) * rows
    size = (rule.width, rule.height)
    if rule.resize == "crop":
        scale = max(rule.width / width, rule.height / height)
        x += max(0, width - rule.width / scale) / 2
        y += max(0, height - rule.height / scale) / 2
        width, height = rule.width / scale, rule.height / scale
    elif rule.resize == "pad":
        scale = min(rule.width / width, rule.height / height)
        size = (max(1, round(width * scale)), max(1, round(height * scale)))
    return (
        (x, y, min(x + width, columns), min(y + height, rows)),
        size,
        min(width / size[0], height / size[1]),
    )


def _resize(pixels: Pixels, rule: Preprocessing) -> Pixels:
    box, size, shrinkage = _layout((pixels.shape[1], pixels.shape[0]), rule)
    if rule.block_means and shrinkage >= _LEAST_BLOCK:
        resized = _block_means(pixels, size, box)
    else:
        # reducing_gap averages whole blocks first, which is about three times faster on a frame.
        image = Image.fromarray(pixels)
        resized = np.asarray(image.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=1.0))
    if rule.resize != "pad":
        return resized
    canvas = np.full((rule.height, rule.width, 3), _PAD_GREY, np.uint8)
    x, y = (rule.width - size[0]) // 2, (rule.height - size[1]) // 2
    canvas[y : y + size[1], x : x + size[0]] = resized
    return canvas


def _block_means(pixels: Pixels, size: tuple[int, int], box: tuple[float, ...]) -> Pixels:
    """Each pixel is the mean of the block of whole pixels that best covers it.

    On a camera's frame this is four times faster than Pillow, and as it is all in integers,
    every machine gets the same result.
    """
    rows, tall = _blocks(box[1], box[3], size[1], pixels.shape[0])
    columns, wide = _blocks(box[0], box[2], size[0], pixels.shape[1])
    count, lines = tall * wide, pixels.reshape(len(pixels), -1)
    starts = (3 * columns[:, np.newaxis] + (0, 1, 2)).ravel()
    length = lines.shape[1] - 3 * (wide - 1)
    means = np.empty((len(rows), len(starts)), np.uint8)
    step = max(1, _VALUES_AT_ONCE // lines.shape[1])
    for first in range(0, len(rows), step):
        tops = rows[first : first + step]
        strips: NDArray[Any] = lines[tops].astype(np.uint16 if count < 256 else np.uint32)
        for offset in range(1, tall):
            strips += lines[tops + offset]
        # Whole rows are added to themselves, shifted: NumPy is quicker at that than at picking.
        sums = strips[:, :length] + strips[:, 3 : 3 + length]
        for offset in range(6, 3 * wide, 3):
            sums += strips[:, offset : offset + length]
        means[first : first + step] = (sums.take(starts, axis=1) + count // 2) // count
    return means.reshape(size[1], size[0], 3)


@lru_cache(maxsize=16)
def _blocks(start: float, end: float, count: int, limit: int) -> tuple[NDArray[np.intp], int]:
    """Where each of `count` blocks begins along one side, and their one length."""
    step = (end - start) / count
    length = math.floor(step + 0.5)
    begins = np.floor(start + (np.arange(count) + 0.5) * step - length / 2 + 0.5)
    return begins.clip(0, limit - length).astype(np.intp), length
