"""The one preprocessing path. Training, calibration, scoring and prediction all come here.

Exported models depend on these exact pixels, so a change needs a new `Preprocessing` field.
"""

from __future__ import annotations

import math
import os
from typing import Union

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.errors import InputError

Pixels = NDArray[np.uint8]
ImageSource = Union[str, "os.PathLike[str]", Image.Image, Pixels]

# Photo formats only. Pillow would also hand an EPS file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "TGA")
_PAD_COLOUR = (128, 128, 128)
# JPEGs decode at 1/2 to 1/8 scale as long as this many pixels remain for each one kept.
_DRAFT_OVERSAMPLING = 2


class UnreadableImageError(InputError):
    def __init__(self, path: str | os.PathLike[str], reason: str) -> None:
        super().__init__(f"Cannot read {os.fspath(path)}: {reason}.")
        self.reason = reason


def preprocess(source: ImageSource, rule: Preprocessing) -> Pixels:
    """A file, a Pillow image or an RGB uint8 array, as (height, width, 3) RGB uint8."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3:
            raise InputError(
                f"A frame must be RGB uint8 of shape (height, width, 3), "
                f"not {source.dtype} of shape {source.shape}."
            )
        image = Image.fromarray(source)
    elif isinstance(source, Image.Image):
        image = _upright_rgb(source)
    else:
        image = _decode(source, rule)
    return np.asarray(_resize(image, rule))


def open_image(path: str | os.PathLike[str]) -> Image.Image:
    """Read the header alone. The content decides the format, not the extension."""
    Image.init()
    try:
        return Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])
    except Exception as error:  # Pillow's parsers raise many kinds on a damaged file
        raise UnreadableImageError(path, _reason(error)) from error


def _decode(path: str | os.PathLike[str], rule: Preprocessing) -> Image.Image:
    left, top, right, bottom = rule.roi or (0, 0, 1, 1)
    side = math.ceil(
        _DRAFT_OVERSAMPLING * max(rule.width / (right - left), rule.height / (bottom - top))
    )
    with open_image(path) as image:
        try:
            image.draft(None, (side, side))
            return _upright_rgb(image)
        except Exception as error:
            raise UnreadableImageError(path, _reason(error)) from error


def _reason(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "not an image in a supported format"
    return (getattr(error, "strerror", None) or str(error)).rstrip(".")


def _upright_rgb(stored: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it as 8- or 16-bit")
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _resize(image: Image.Image, rule: Preprocessing) -> Image.Image:
    left, top, right, bottom = rule.roi or (0, 0, 1, 1)
    x, y = left * image.width, top * image.height
    width, height = (right - left) * image.width, (bottom - top) * image.height
    size = (rule.width, rule.height)
    if rule.resize == "crop":
        scale = max(rule.width / width, rule.height / height)
        x += max(0, width - rule.width / scale) / 2
        y += max(0, height - rule.height / scale) / 2
        width, height = rule.width / scale, rule.height / scale
    elif rule.resize == "pad":
        scale = min(rule.width / width, rule.height / height)
        size = (max(1, round(width * scale)), max(1, round(height * scale)))
    box = (x, y, min(x + width, image.width), min(y + height, image.height))
    # reducing_gap averages whole blocks first, which is about three times faster on a frame.
    resized = image.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=1.0)
    if rule.resize != "pad":
        return resized
    canvas = Image.new("RGB", (rule.width, rule.height), _PAD_COLOUR)
    canvas.paste(resized, ((rule.width - size[0]) // 2, (rule.height - size[1]) // 2))
    return canvas
