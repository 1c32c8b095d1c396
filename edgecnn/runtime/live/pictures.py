"""Turn frames into JPEGs, and recognise a scene that has been kept already."""

from __future__ import annotations

import io
from collections import deque
from pathlib import Path

import numpy as np
from PIL import Image

from edgecnn.runtime.decoding import read_picture
from edgecnn.runtime.preprocessing import Pixels, frame_as_image

_FINE_SIDE = 64
_COARSE_SIDE = 4
# In grey levels, for any cell of the fine grid. A sensor's noise averages out to much less.
_MAX_CHANGE = 10


def picture_of(image: Pixels | Path, max_side: int, bit_depth: int | None) -> Image.Image:
    """Return a frame or a photo as an upright RGB image, no larger than this."""
    if isinstance(image, Path):
        picture = read_picture(image, max_side, bit_depth=bit_depth)
    else:
        picture = frame_as_image(image)
    picture.thumbnail((max_side, max_side))
    return picture


def as_jpeg(picture: Image.Image, quality: int, comment: bytes = b"") -> bytes:
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=quality, comment=comment)
    return stream.getvalue()


class RepeatFilter:
    """Recognises a fixed camera's scene in which nothing has changed, even in one small place.

    It remembers the latest `count` pictures that were new, or all of them.
    """

    def __init__(self, count: int | None = None) -> None:
        self._fine: deque[Pixels] = deque(maxlen=count)
        self._coarse = np.zeros((0, 3 * _COARSE_SIDE**2), np.int16)

    def is_new(self, picture: Image.Image) -> bool:
        """Say whether an RGB picture differs from all those before it, and if so remember it."""
        small = picture.resize((_FINE_SIDE, _FINE_SIDE), Image.Resampling.BOX)
        fine = np.asarray(small)
        coarse = np.asarray(small.reduce(_FINE_SIDE // _COARSE_SIDE), np.int16).ravel()
        # If no fine cell has changed then no coarse one has, and those are quick to compare.
        for index in np.flatnonzero(np.abs(self._coarse - coarse).max(axis=1) <= _MAX_CHANGE + 1):
            if np.abs(self._fine[int(index)].astype(np.int16) - fine).max() <= _MAX_CHANGE:
                return False
        self._fine.append(fine)
        self._coarse = np.vstack([self._coarse, coarse])[-len(self._fine) :]
        return True
