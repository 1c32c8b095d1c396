"""Files that are probably not photos of their class: blanks, masks and placeholders."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np
from PIL import Image

from edgecnn.data.photos import Photo
from edgecnn.runtime.images import Pixels

Appearance: TypeAlias = Literal["photo", "plain", "placeholder", "mask", "blank"]

_SAMPLE_SIDE = 48
_BLANK_SPREAD = 8
_MOST_MASK_COLOURS = 24
# A class may consist of drawings or of black frames. They are odd only among this many photos.
_PHOTO_SHARE = 1 / 3


def appearance(picture: Image.Image, miniature: Pixels) -> Appearance:
    """A "plain" picture is neither clearly a photo nor clearly not, like a part on white."""
    if np.abs(miniature - miniature[0, 0].astype(np.int16)).max() <= _BLANK_SPREAD:
        return "blank"
    if max(picture.size) > _SAMPLE_SIDE:
        picture = picture.resize((_SAMPLE_SIDE, _SAMPLE_SIDE), Image.Resampling.NEAREST)
    colours = np.asarray(picture).reshape(-1, 3) @ np.array([1 << 16, 1 << 8, 1])
    flat_share = np.count_nonzero(colours[1:] == colours[:-1]) / len(colours)
    if flat_share < 0.5:
        return "photo"
    grey = np.asarray(picture.convert("L"))
    black, white = np.mean(grey < 16), np.mean(grey > 239)
    two_tone = black + white > 0.97 and min(black, white) > 0.02  # a mask that was saved as JPEG
    if two_tone or (flat_share > 0.75 and picture.getcolors(_MOST_MASK_COLOURS)):
        return "mask"
    return "placeholder" if flat_share > 0.8 else "plain"


def find_outliers(
    photos: Sequence[Photo], appearances: Mapping[str, Appearance]
) -> dict[Photo, Appearance]:
    counts: dict[str, Counter[Appearance]] = defaultdict(Counter)
    for photo in photos:
        counts[photo.label][appearances[photo.sha256]] += 1
    of_photos = {label for label, n in counts.items() if n["photo"] >= _PHOTO_SHARE * n.total()}
    return {
        photo: kind
        for photo in photos
        if (kind := appearances[photo.sha256]) not in ("photo", "plain")
        if photo.label in of_photos
    }
