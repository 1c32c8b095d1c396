"""The one preprocessing path. Training, calibration, scoring and prediction all come here.

Exported models depend on these exact pixels, so a change needs a new `Preprocessing` field.
"""

from __future__ import annotations

import math
import os
from functools import lru_cache
from typing import Any, NamedTuple, Tuple, Union

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.decoding import read_picture, to_upright_rgb
from edgecnn.runtime.errors import InputError

Pixels = NDArray[np.uint8]
Size = Tuple[int, int]  # width and height
BoxXYXY = Tuple[float, float, float, float]  # left, top, right and bottom
ImageSource = Union[str, "os.PathLike[str]", Image.Image, Pixels]

PAD_GREY = 128
# Under this, whole pixels are too coarse a grid.
_MIN_BLOCK_PIXELS = 2
# Larger scratch arrays get fresh pages from the system each time, which costs more than the sums.
_VALUES_AT_ONCE = 55_000
# Sampling costs more for each pixel that it reads, so it pays only if it skips over half of them.
_MIN_PIXELS_PER_SAMPLE = 2
# JPEGs decode at 1/2 to 1/8 scale as long as this many pixels remain for each one kept.
_DRAFT_OVERSAMPLING = 2


def preprocess(source: ImageSource, preprocessing: Preprocessing) -> Pixels:
    """Crop and resize a picture to the model's input, as (height, width, 3) RGB uint8.

    `source` is a file, a Pillow image or a uint8 array. An array is RGB of shape (H, W, 3), or grey
    of shape (H, W) or (H, W, 1).
    """
    return preprocess_with_size(source, preprocessing)[0]


def preprocess_with_size(source: ImageSource, preprocessing: Preprocessing) -> tuple[Pixels, Size]:
    """Do as `preprocess`, and also return the size of the upright photo."""
    if isinstance(source, np.ndarray):
        frame = _as_rgb(source)
        height, width, _ = frame.shape
        return _resize(frame, preprocessing), (width, height)
    if isinstance(source, Image.Image):
        picture = to_upright_rgb(
            source, colour_managed=preprocessing.colour_managed, bit_depth=preprocessing.bit_depth
        )
        return _resize(np.asarray(picture), preprocessing), picture.size
    picture = _decode(source, preprocessing)
    return _resize(np.asarray(picture), preprocessing), picture.info["upright_size"]


def photo_box_in_input(photo_size: Size, preprocessing: Preprocessing) -> BoxXYXY:
    """Return where a photo's left, top, right and bottom fall, in pixels of the model's input."""
    photo_width, photo_height = photo_size
    layout = _layout(photo_size, preprocessing)
    left, top, right, bottom = layout.crop
    width, height = layout.size
    x_scale = width / (right - left)
    y_scale = height / (bottom - top)
    x = (preprocessing.width - width) // 2 - left * x_scale
    y = (preprocessing.height - height) // 2 - top * y_scale
    return x, y, x + photo_width * x_scale, y + photo_height * y_scale


def frame_as_image(frame: Pixels) -> Image.Image:
    """Make a Pillow image of an RGB array, quickly even if that is a view of a BGR one."""
    if _is_view_of_bgr(frame):
        height, width, _ = frame.shape
        frame_bgr = np.ascontiguousarray(frame[..., ::-1])
        return Image.frombytes("RGB", (width, height), frame_bgr.data, "raw", "BGR")
    return Image.fromarray(frame)


def _is_view_of_bgr(frame: Pixels) -> bool:
    """Recognise `frame_bgr[..., ::-1]`, which is slow to copy, as its bytes are not in order."""
    return frame.strides[-1] < 0


def _as_rgb(frame: Pixels) -> Pixels:
    """Repeat a grey frame in three channels, as a grey file is read, and refuse other arrays."""
    channels = frame.shape[2:]
    if frame.dtype != np.uint8 or frame.ndim < 2 or channels not in ((), (1,), (3,)):
        raise InputError(
            "A frame must be RGB uint8 of shape (height, width, 3), or grey uint8 of shape "
            f"(height, width) or (height, width, 1), not {frame.dtype} of shape {frame.shape}."
        )
    if not frame.size:
        raise InputError(f"The frame is empty: its shape is {frame.shape}.")
    return frame if channels == (3,) else np.dstack([frame] * 3)


def _decode(path: str | os.PathLike[str], preprocessing: Preprocessing) -> Image.Image:
    left, top, right, bottom = preprocessing.roi or (0, 0, 1, 1)
    needed = max(preprocessing.width / (right - left), preprocessing.height / (bottom - top))
    return read_picture(
        path,
        math.ceil(_DRAFT_OVERSAMPLING * needed),
        colour_managed=preprocessing.colour_managed,
        bit_depth=preprocessing.bit_depth,
    )


class _Layout(NamedTuple):
    crop: BoxXYXY  # the part of the photo that is kept
    size: Size  # that it is resized to, before any padding
    shrinkage: float  # in the direction that shrinks less


def _layout(photo_size: Size, preprocessing: Preprocessing) -> _Layout:
    left, top, right, bottom = preprocessing.roi or (0, 0, 1, 1)
    columns, rows = photo_size
    x = left * columns
    y = top * rows
    width = (right - left) * columns
    height = (bottom - top) * rows
    size = (preprocessing.width, preprocessing.height)
    if preprocessing.resize == "crop":
        scale = max(preprocessing.width / width, preprocessing.height / height)
        x += max(0, width - preprocessing.width / scale) / 2
        y += max(0, height - preprocessing.height / scale) / 2
        width = preprocessing.width / scale
        height = preprocessing.height / scale
    elif preprocessing.resize == "pad":
        scale = min(preprocessing.width / width, preprocessing.height / height)
        size = (max(1, round(width * scale)), max(1, round(height * scale)))
    crop = (x, y, min(x + width, columns), min(y + height, rows))
    return _Layout(crop, size, shrinkage=min(width / size[0], height / size[1]))


def _resize(pixels: Pixels, preprocessing: Preprocessing) -> Pixels:
    if _is_view_of_bgr(pixels):  # every channel is resized alike, so they can be swapped afterwards
        return _from_planes(_resize(pixels[..., ::-1], preprocessing).transpose(2, 0, 1)[::-1])
    crop, size, shrinkage = _layout((pixels.shape[1], pixels.shape[0]), preprocessing)
    if preprocessing.block_means and shrinkage >= _MIN_BLOCK_PIXELS:
        samples = preprocessing.block_samples
        block_area = (crop[2] - crop[0]) * (crop[3] - crop[1]) / (size[0] * size[1])
        if samples and block_area > _MIN_PIXELS_PER_SAMPLE * samples**2:
            resized = _sampled_means(pixels, size, crop, samples)
        else:
            resized = _block_means(pixels, size, crop)
    else:
        # reducing_gap averages whole blocks first, which is about three times faster on a frame.
        image = Image.fromarray(pixels)
        resized = np.asarray(image.resize(size, Image.Resampling.BILINEAR, crop, reducing_gap=1.0))
    if preprocessing.resize != "pad":
        return resized
    width, height = size
    x = (preprocessing.width - width) // 2
    y = (preprocessing.height - height) // 2
    canvas = np.full((preprocessing.height, preprocessing.width, 3), PAD_GREY, np.uint8)
    canvas[y : y + height, x : x + width] = resized
    return canvas


def _block_means(pixels: Pixels, size: Size, crop: BoxXYXY) -> Pixels:
    """Shrink with a box filter: each pixel is the mean of the whole pixels that best cover it.

    On a camera's frame this is four times faster than Pillow, and as it is all in integers,
    every machine gets the same result.
    """
    left, top, right, bottom = crop
    width, height = size
    row_starts, block_height = _blocks(top, bottom, height, pixels.shape[0])
    column_starts, block_width = _blocks(left, right, width, pixels.shape[1])
    block_area = block_height * block_width
    lines = pixels.reshape(len(pixels), -1)  # (rows, 3 * columns)
    value_starts = (3 * column_starts[:, np.newaxis] + (0, 1, 2)).ravel()
    length = lines.shape[1] - 3 * (block_width - 1)
    means = np.empty((height, 3 * width), np.uint8)
    rows_at_once = max(1, _VALUES_AT_ONCE // lines.shape[1])
    for first in range(0, height, rows_at_once):
        tops = row_starts[first : first + rows_at_once]
        strips: NDArray[Any] = lines[tops].astype(np.uint16 if block_area < 256 else np.uint32)
        for offset in range(1, block_height):
            strips += lines[tops + offset]
        # Whole rows are added to themselves, shifted: NumPy is quicker at that than at picking.
        sums = strips[:, :length] + strips[:, 3 : 3 + length]
        for offset in range(6, 3 * block_width, 3):
            sums += strips[:, offset : offset + length]
        block_sums = sums.take(value_starts, axis=1)
        means[first : first + rows_at_once] = (block_sums + block_area // 2) // block_area
    return means.reshape(height, width, 3)


@lru_cache(maxsize=16)
def _blocks(start: float, end: float, count: int, limit: int) -> tuple[NDArray[np.intp], int]:
    """Return where each of `count` blocks begins along one axis, and their common length."""
    step = (end - start) / count
    length = math.floor(step + 0.5)
    begins = np.floor(start + (np.arange(count) + 0.5) * step - length / 2 + 0.5)
    return begins.clip(0, limit - length).astype(np.intp), length


def _sampled_means(pixels: Pixels, size: Size, crop: BoxXYXY, samples: int) -> Pixels:
    """Shrink by the mean of `samples` rows of each block, and of `samples` pixels in each row.

    The rows are read at different columns, so that a thin vertical line cannot fall between them.
    Doing the same for horizontal lines would mean fetching the whole frame from memory.
    """
    width, height = size
    span, rows, columns = _sample_positions(crop, size, samples)
    region = pixels[:, span]
    sums = np.zeros((width, 4 * height), np.uint16)
    for row_numbers, column_numbers in zip(rows, columns):
        lines = np.ascontiguousarray(region[row_numbers])
        # NumPy picks a 4-byte word far faster than three bytes, so each pixel is read with the
        # byte that follows it. The shape is (columns, rows), since it is also faster at picking
        # along the first axis.
        words = np.ndarray((lines.shape[1], height), np.uint32, lines, 0, (3, lines[0].size))
        for picked in np.ascontiguousarray(words[column_numbers]).view(np.uint8):
            sums += picked.astype(np.uint16)
        del lines, words, picked  # so that the next rows reuse memory that is in the CPU's cache
    sums += samples**2 // 2
    sums //= samples**2
    return _from_planes(sums.astype(np.uint8).reshape(width, height, 4).T[:3])


@lru_cache(maxsize=16)
def _sample_positions(
    crop: BoxXYXY, size: Size, samples: int
) -> tuple[slice, NDArray[np.intp], NDArray[np.intp]]:
    """Return the span of the columns that are read, the rows, and the columns within that span.

    The rows are (samples, height + 1), and the columns are (samples, samples, width). The extra row
    is there to give the last pixel a following byte.
    """
    left, top, right, bottom = crop
    width, height = size
    rows = _evenly_spaced(top, bottom, height * samples).reshape(height, samples).T
    columns = _evenly_spaced(left, right, width * samples**2)
    span = slice(columns[0], columns[-1] + 1)
    columns = (columns - span.start).reshape(width, samples, samples).T
    return span, np.hstack([rows, rows[:, -1:]]), np.ascontiguousarray(columns)


def _evenly_spaced(start: float, end: float, count: int) -> NDArray[np.intp]:
    """Return the pixels at the centres of `count` equal parts of a range."""
    return np.floor(start + (np.arange(count) + 0.5) * (end - start) / count).astype(np.intp)


def _from_planes(planes: Pixels) -> Pixels:
    """Turn (3, height, width) into (height, width, 3), which is far slower as a single copy."""
    pixels = np.empty((*planes.shape[1:], 3), np.uint8)
    for channel, plane in enumerate(planes):
        pixels[..., channel] = plane
    return pixels
