"""Copies of photos with a model's answer drawn on them."""

import os
from collections.abc import Sequence
from pathlib import Path

from edgecnn.data.thumbnails import COLOURS, Outline, as_jpeg, outlined
from edgecnn.runs.placing import refuse_among_photos
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.pictures import read_picture
from edgecnn.runtime.predictor import Prediction
from edgecnn.signatures import ANNOTATED_QUALITY, is_own_annotated_photo
from edgecnn.storage import refuse_overwriting

_SUFFIX = ".predicted.jpg"


def annotated_paths(
    photos: Sequence[Path], given: Sequence[Path], folder: Path
) -> dict[Path, Path]:
    """They keep the photos' subfolders and whole names, so that no two are the same."""
    for path in given:
        refuse_among_photos(folder, path, "--save")
    places = {photo: Path(os.path.normpath(photo.absolute())) for photo in photos}
    root = Path(os.path.commonpath([place.parent for place in places.values()] or [folder]))
    copies = {
        photo: folder / f"{place.relative_to(root)}{_SUFFIX}" for photo, place in places.items()
    }
    for copy in copies.values():
        if os.path.exists(copy) and not is_own_annotated_photo(copy):  # noqa: PTH110 - any length
            refuse_overwriting(copy, "Move it, or choose another folder with --save.")
    return copies


def draw_prediction(photo: Path, answer: Prediction, card: ModelCard) -> bytes:
    picture = read_picture(photo, None, bit_depth=card.preprocessing.bit_depth)
    (width, height), colours = (
        picture.size,
        {name: COLOURS[n % len(COLOURS)] for n, name in enumerate(card.labels)},
    )
    outlines = [
        Outline(
            (own.box[0] / width, own.box[1] / height, own.box[2] / width, own.box[3] / height),
            colours[own.label],
            f"{own.label} {own.score:.0%}",
        )
        for own in answer.objects or ()
    ]
    if answer.objects is None:
        name = f"unsure ({answer.label})" if answer.unsure else answer.label
        outlines = [Outline((0, 0, 1, 1), colours[answer.label], f"{name} {answer.score:.0%}")]
    return as_jpeg(outlined(picture, outlines), quality=ANNOTATED_QUALITY)
