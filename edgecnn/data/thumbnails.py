"""Small JPEGs of photos, for pages."""

import io
from pathlib import Path

from edgecnn.runtime.pictures import UnreadableImageError, read_picture

_SIDE = 160


def thumbnail(path: Path) -> bytes | None:
    try:
        picture = read_picture(path, _SIDE)
    except UnreadableImageError:
        return None
    picture.thumbnail((_SIDE, _SIDE))
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=80 if max(picture.size) == _SIDE else 95)
    return stream.getvalue()
