"""Store a run's class activation maps, and colour them to lie over a photo."""

import base64
import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from PIL import Image, ImageOps

from edgecnn.data.photos import Photo
from edgecnn.runs.exports import Export
from edgecnn.runs.folder import Run
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.decoding import UnreadableImageError
from edgecnn.storage import write_record
from edgecnn.tasks.classification.mistakes import Mistake
from edgecnn.tasks.review import GALLERY_PHOTOS

_STORED_SIDE = 40
_MOST_OPACITY = 0.6


def coloured(grey: Image.Image) -> Image.Image:
    """Turn a grey map into RGBA that goes from clear, through red, to yellow."""
    colours = ImageOps.colorize(grey, black="#c2185b", mid="#ff3d00", white="#ffee00")
    colours.putalpha(grey.point(lambda level: round(_MOST_OPACITY * level)))
    return colours


def save_gallery_maps(run: Run, export: Export, photos: Sequence[Photo]) -> None:
    """Add to the run's review the shipped file's map for each photo of its galleries."""
    from edgecnn.tflite.activation_maps import ActivationMaps, NoPoolingError  # it needs LiteRT

    record = run.record()
    review = run.review()
    if not review or record.task != CLASSIFICATION:
        return
    try:
        maps = ActivationMaps(run.path / export.files[-1].name, record.card)
    except NoPoolingError:
        return
    paths = {photo.sha256: photo.path for photo in photos}
    stored = {}
    for gallery in (review.mistakes, review.suspects, export.spoiled):
        for mistake in gallery[:GALLERY_PHOTOS]:
            if path := paths.get(mistake.sha256):
                with suppress(UnreadableImageError):
                    grey = maps.of(path, mistake.answer)
                    grey.thumbnail((_STORED_SIDE, _STORED_SIDE))
                    stored[map_key(mistake)] = _base64_png(grey)
    write_record(run.review_file, replace(review, maps=stored))


def map_key(mistake: Mistake) -> str:
    return f"{mistake.sha256[:16]} {mistake.answer}"


def embedded_map(stored: str) -> str:
    """Return a stored map in colour, as a data URI."""
    grey = Image.open(io.BytesIO(base64.b64decode(stored)))
    return f"data:image/png;base64,{_base64_png(coloured(grey))}"


def _base64_png(picture: Image.Image) -> str:
    stream = io.BytesIO()
    picture.save(stream, "PNG")
    return base64.b64encode(stream.getvalue()).decode()
