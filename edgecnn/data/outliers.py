"""Find outliers: blanks, masks and placeholders among the photos of a class."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np
from PIL import Image

from edgecnn.data.photos import Photo
from edgecnn.runtime.preprocessing import Pixels

Appearance: TypeAlias = Literal["photo", "plain", "placeholder", "mask", "blank"]

_SAMPLE_SIZE_PX = 48
_BLANK_SPREAD = 8
_MAX_MASK_COLOURS = 24
# A class may consist of drawings or of black frames. Those are outliers only among photos.
_MIN_PHOTO_FRACTION = 1 / 3


def appearance(picture: Image.Image, miniature: Pixels) -> Appearance:
    """Classify a picture by how much of it is flat colour.

    `miniature` is a small (height, width, 3) copy of it. A "plain" picture is neither clearly a
    photo nor clearly not one, like a part on a white background.
    """
    if np.abs(miniature - miniature[0, 0].astype(np.int16)).max() <= _BLANK_SPREAD:
        return "blank"
    if max(picture.size) > _SAMPLE_SIZE_PX:
        picture = picture.resize((_SAMPLE_SIZE_PX, _SAMPLE_SIZE_PX), Image.Resampling.NEAREST)
    colours = np.asarray(picture).reshape(-1, 3) @ np.array([1 << 16, 1 << 8, 1])
    flat_fraction = np.count_nonzero(colours[1:] == colours[:-1]) / len(colours)
    if flat_fraction < 0.5:
        return "photo"
    grey = np.asarray(picture.convert("L"))
    black = np.mean(grey < 16)
    white = np.mean(grey > 239)
    two_tone = black + white > 0.97 and min(black, white) > 0.02  # a mask that was saved as JPEG
    if two_tone or (flat_fraction > 0.75 and picture.getcolors(_MAX_MASK_COLOURS)):
        return "mask"
    return "placeholder" if flat_fraction > 0.8 else "plain"


def find_outliers(
    photos: Sequence[Photo], appearances: Mapping[str, Appearance]
) -> dict[Photo, Appearance]:
    """Return the files that do not look like photos, in the classes that consist of photos."""
    counts_by_class: dict[str, Counter[Appearance]] = defaultdict(Counter)
    for photo in photos:
        counts_by_class[photo.label][appearances[photo.sha256]] += 1
    photo_classes = {
        label
        for label, counts in counts_by_class.items()
        if counts["photo"] >= _MIN_PHOTO_FRACTION * counts.total()
    }
    return {
        photo: appearances[photo.sha256]
        for photo in photos
        if photo.label in photo_classes and appearances[photo.sha256] not in ("photo", "plain")
    }
