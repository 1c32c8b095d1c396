"""Copies of photos with a model's answer drawn on them."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from edgecnn.data.thumbnails import COLOURS, Outline, outlined
from edgecnn.file_marks import ANNOTATED_QUALITY, is_own_annotated_photo
from edgecnn.reports.heat_maps import coloured
from edgecnn.runs.placing import refuse_among_photos
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.decoding import read_picture
from edgecnn.runtime.live.pictures import as_jpeg
from edgecnn.runtime.predictor import Prediction
from edgecnn.storage import refuse_overwriting

_SUFFIX = ".predicted.jpg"


def annotated_paths(
    photos: Sequence[Path], sources: Sequence[Path], folder: Path
) -> dict[Path, Path]:
    """Choose where in `folder` each photo's copy goes, and refuse to overwrite a user's file.

    A copy keeps its photo's subfolders and whole name, so that no two are the same.
    """
    for path in sources:
        refuse_among_photos(folder, path, "--save")
    absolute_paths = {photo: Path(os.path.normpath(photo.absolute())) for photo in photos}
    root = Path(os.path.commonpath([path.parent for path in absolute_paths.values()] or [folder]))
    copies = {
        photo: folder / f"{path.relative_to(root)}{_SUFFIX}"
        for photo, path in absolute_paths.items()
    }
    for copy in copies.values():
        if os.path.exists(copy) and not is_own_annotated_photo(copy):  # noqa: PTH110 - any length
            refuse_overwriting(copy, "Move it, or choose another folder with --save.")
    return copies


def draw_prediction(
    photo: Path, answer: Prediction, card: ModelCard, activation_map: Image.Image | None
) -> bytes:
    """Return a JPEG of the photo, with its label or boxes, and any map, drawn on it."""
    picture = read_picture(photo, None, bit_depth=card.preprocessing.bit_depth)
    if activation_map:
        heat = coloured(activation_map.resize(picture.size, Image.Resampling.BILINEAR))
        picture.paste(heat, mask=heat)
    width, height = picture.size
    colours = dict(zip(card.labels, itertools.cycle(COLOURS), strict=False))
    outlines = []
    if answer.objects is None:
        name = f"unsure ({answer.label})" if answer.unsure else answer.label
        outlines.append(Outline((0, 0, 1, 1), colours[answer.label], f"{name} {answer.score:.0%}"))
    for detection in answer.objects or ():
        left, top, right, bottom = detection.box
        box = left / width, top / height, right / width, bottom / height
        caption = f"{detection.label} {detection.score:.0%}"
        outlines.append(Outline(box, colours[detection.label], caption))
    return as_jpeg(outlined(picture, outlines), quality=ANNOTATED_QUALITY)
