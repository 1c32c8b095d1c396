"""The one preprocessing path. Training, calibration, scoring and prediction all come here.

Exported models depend on these exact pixels, so a change needs a new `Preprocessing` field.
"""

from __future__ import annotations

import math
import os
from typing import Union

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.pictures import as_shown, read_picture

Pixels = NDArray[np.uint8]
ImageSource = Union[str, "os.PathLike[str]", Image.Image, Pixels]

_PAD_COLOUR = (128, 128, 128)
# JPEGs decode at 1/2 to 1/8 scale as long as this many pixels remain for each one kept.
_DRAFT_OVERSAMPLING = 2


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
        image = as_shown(source, colour_managed=rule.colour_managed)
    else:
        image = _decode(source, rule)
    return np.asarray(_resize(image, rule))


def _decode(path: str | os.PathLike[str], rule: Preprocessing) -> Image.Image:
    left, top, right, bottom = rule.roi or (0, 0, 1, 1)
    side = math.ceil(
        _DRAFT_OVERSAMPLING * max(rule.width / (right - left), rule.height / (bottom - top))
    )
    return read_picture(path, side, colour_managed=rule.colour_managed)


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
