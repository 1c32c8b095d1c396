"""Read LabelMe's annotations: a JSON file for each photo."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgecnn.data.photos import Box
from edgecnn.data.readers.annotations.boxes import AnnotatedPhoto, Annotations, box_around
from edgecnn.data.readers.annotations.faults import (
    UnusableLabelsError,
    json_document,
    parse_numbers,
)
from edgecnn.data.readers.annotations.layout import PhotoFinder
from edgecnn.runtime.errors import InputError
from edgecnn.text_files import read_text

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_IGNORED = "__ignore__"


def is_labelme(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return False
    text = read_text(path)
    return '"shapes"' in text and '"imagePath"' in text


def read(files: Sequence[Path], finder: PhotoFinder) -> Annotations:
    """Collect the box around each rectangle, polygon, circle and mask, in pixels."""
    annotations = Annotations(finder.root)
    for path in files:
        with annotations.recording_faults(path):
            try:
                annotations.photos.append(_read_file(path, finder))
            except InputError as error:  # one damaged file costs only its photo
                raise UnusableLabelsError("bad_labels", "it is not whole LabelMe JSON") from error
    return annotations.with_classes_in_use()


def _read_file(path: Path, finder: PhotoFinder) -> AnnotatedPhoto:
    with json_document(path, "LabelMe") as document:
        photo = finder.find_paired(document["imagePath"], path)
        sides = (document.get(key) or 0 for key in ("imageWidth", "imageHeight"))
        width, height = parse_numbers(sides, "its size")
        boxes = list(_boxes(document["shapes"]))
    return AnnotatedPhoto(photo, finder.split_of(photo), boxes, True, (width, height))


def _boxes(shapes: list[dict[str, Any]]) -> Iterator[Box]:
    """Shapes of one label that share a group are parts of one object."""
    objects: dict[tuple[str, object], list[float]] = {}
    for number, shape in enumerate(shapes):
        if shape.get("shape_type") in _WITHOUT_AREA:
            continue
        points = parse_numbers((value for point in shape["points"] for value in point), "a shape")
        if shape.get("shape_type") == "circle":  # its centre, and a point on it
            x, y, radius = *points[:2], math.dist(points[:2], points[2:])
            points = [x - radius, y - radius, x + radius, y + radius]
        group = shape.get("group_id")
        is_part = group is not None and shape.get("shape_type") != "rectangle"
        objects.setdefault((shape["label"], group if is_part else f"shape {number}"), []).extend(
            points
        )
    for (label, _), points in objects.items():
        yield replace(box_around(label, points), ignored=label == _IGNORED)
