"""Small JPEGs of photos, for pages, and boxes drawn on them."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from edgecnn.runtime.images import BoxXYXY
from edgecnn.runtime.pictures import UnreadableImageError, read_picture

COLOURS = ("#2563eb", "#d9480f", "#0f8a4b", "#9333ea", "#0e7490", "#be185d", "#854d0e")

_SIDE, _SIDE_WITH_BOXES = 160, 400


class Outline(NamedTuple):
    edges: BoxXYXY  # as fractions of the photo
    colour: str
    caption: str = ""


def thumbnail(path: Path, outlines: Sequence[Outline] = ()) -> bytes | None:
    side = _SIDE_WITH_BOXES if outlines else _SIDE
    try:
        picture = read_picture(path, side)
    except UnreadableImageError:
        return None
    picture.thumbnail((side, side))
    return as_jpeg(outlined(picture, outlines), quality=80 if max(picture.size) == side else 95)


def outlined(picture: Image.Image, outlines: Sequence[Outline]) -> Image.Image:
    """The first is drawn on top."""
    pen, unit = ImageDraw.Draw(picture := picture.copy()), max(1.0, max(picture.size) / 500)
    for edges, colour, caption in reversed(outlines):
        box = [edge * side for edge, side in zip(edges, 2 * picture.size, strict=True)]
        pen.rectangle(box, outline=colour, width=round(2 * unit))
        if text := " ".join(caption.split()):
            font = ImageFont.load_default(round(11 * unit))
            width, height = pen.textlength(text, font) + 4 * unit, 14 * unit
            left, top = max(0, min(box[0], picture.width - width)), max(0, box[1] - height)
            pen.rectangle((left, top, left + width, top + height), fill=colour)
            pen.text((left + 2 * unit, top), text, "white", font)
    return picture


def as_jpeg(picture: Image.Image, quality: int) -> bytes:
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=quality)
    return stream.getvalue()
