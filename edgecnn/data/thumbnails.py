"""Small JPEGs of photos, for pages, and boxes drawn on them."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from edgecnn.runtime.decoding import UnreadableImageError, read_picture
from edgecnn.runtime.live.pictures import as_jpeg
from edgecnn.runtime.preprocessing import BoxXYXY

COLOURS = ("#2563eb", "#d9480f", "#0f8a4b", "#9333ea", "#0e7490", "#be185d", "#854d0e")

SMALL_PX = 160
LARGE_PX = 400  # enough to show boxes, or to be enlarged

_SURROUNDINGS = 1.5  # a close-up's side, in sides of its box


class Outline(NamedTuple):
    """A box to draw."""

    edges: BoxXYXY  # as fractions of the photo
    colour: str
    caption: str = ""


def thumbnail(
    path: Path, outlines: Sequence[Outline] = (), size_px: int = SMALL_PX
) -> bytes | None:
    """Return a small JPEG of a photo, or None if it cannot be read."""
    size_px = LARGE_PX if outlines else size_px
    try:
        picture = read_picture(path, size_px)
    except UnreadableImageError:
        return None
    picture.thumbnail((size_px, size_px))
    return as_jpeg(outlined(picture, outlines), quality=75 if max(picture.size) >= SMALL_PX else 95)


def close_up(path: Path, outline: Outline) -> bytes | None:
    """Return a square JPEG of a box and its surroundings, or None if the photo cannot be read."""
    left, top, right, bottom = outline.edges
    try:
        picture = read_picture(path, math.ceil(SMALL_PX / max(right - left, bottom - top, 0.1)))
    except UnreadableImageError:
        return None
    corners = np.reshape(outline.edges, (2, 2)) * picture.size
    side = max(_SURROUNDINGS * np.ptp(corners, axis=0).max(), min(picture.size) / 8)
    start = corners.mean(axis=0) - side / 2
    crop = picture.crop((*start, *(start + side))).resize((SMALL_PX, SMALL_PX))
    left, top, right, bottom = ((corners - start) / side).ravel().tolist()
    return as_jpeg(outlined(crop, [outline._replace(edges=(left, top, right, bottom))]), quality=75)


def outlined(picture: Image.Image, outlines: Sequence[Outline]) -> Image.Image:
    """Return a copy of a picture with the boxes drawn on it, the first one on top."""
    picture = picture.copy()
    pen = ImageDraw.Draw(picture)
    unit = max(1.0, max(picture.size) / 500)
    for edges, colour, caption in reversed(outlines):
        box = [edge * length for edge, length in zip(edges, 2 * picture.size, strict=True)]
        pen.rectangle(box, outline=colour, width=round(2 * unit))
        if text := " ".join(caption.split()):
            font = ImageFont.load_default(round(11 * unit))
            width = pen.textlength(text, font) + 4 * unit
            height = 14 * unit
            left = max(0, min(box[0], picture.width - width))
            top = max(0, box[1] - height)
            pen.rectangle((left, top, left + width, top + height), fill=colour)
            pen.text((left + 2 * unit, top), text, "white", font)
    return picture
