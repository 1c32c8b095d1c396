"""Boxes as an annotation file gives them, and the checks that make a data set of those."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from edgecnn.data.database import CacheTable
from edgecnn.data.hashing import ListedFile, identify
from edgecnn.data.photos import BOXED, SPLITS, Box, Dataset, Fault, FaultKind, Photo, Split
from edgecnn.data.readers.folders import SUBFOLDER
from edgecnn.data.readers.user_splits.finding import with_user_split
from edgecnn.runtime.card import DETECTION
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.images import BoxXYXY, Size
from edgecnn.runtime.pictures import exif_transposition, open_image, read_picture
from edgecnn.text import counted, listed, printable

logger = logging.getLogger(__name__)

# The title of each kind, and what `train` does about it.
FAULTS: dict[FaultKind, tuple[str, str]] = {
    "out_of_range": ("Boxes out of range", "They are cut to the photo, or dropped if outside it."),
    "empty_boxes": ("Empty boxes", "They are dropped."),
    "missing_labels": (
        "Missing labels",
        "In YOLO's format such a photo shows no object. In the others it is left out.",
    ),
    "missing_photos": ("Labels without a photo", "They are ignored."),
    "unknown_classes": ("Unknown classes", "Their photos are left out."),
    "bad_labels": ("Labels that cannot be used", "Their photos are left out."),
}

# Rounding, and tools that count pixels from 1, put edges this far outside.
_SLACK = 0.01
_SAME_SHAPE = 0.02
# For each turn of a quarter: whether x and y run backwards once they have changed places.
_REVERSED = {
    Image.Transpose.TRANSPOSE: (False, False),
    Image.Transpose.ROTATE_270: (True, False),
    Image.Transpose.ROTATE_90: (False, True),
    Image.Transpose.TRANSVERSE: (True, True),
}


class UnusableLabelsError(Exception):
    def __init__(self, kind: FaultKind, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind


@dataclass(frozen=True)
class Marked:
    path: Path
    split: Split | None
    boxes: Sequence[Box]
    in_pixels: bool = False  # or else in fractions of the upright photo
    frame: tuple[float, float] | None = None  # the size that the annotation says the photo has


@dataclass
class Annotations:
    root: Path
    classes: list[str] = field(default_factory=list)
    marked: list[Marked] = field(default_factory=list)
    faults: list[tuple[FaultKind, Path, str]] = field(default_factory=list)
    states_its_split: bool = False  # so that no list and no folder's name can add to it


def checked(annotations: Annotations) -> Dataset:
    root, faults = annotations.root, list(annotations.faults)
    by_path = _one_for_each_photo(annotations.marked, faults)
    files = [ListedFile(own.path, BOXED, own.split) for own in by_path.values()]
    if not annotations.states_its_split:
        files = with_user_split(files, root)
    dataset = identify(root, (), files, {SUBFOLDER: {p: p.parent.name for p in by_path}})
    table = CacheTable("sizes", ["width", "height"])
    failures = table.fill(
        dataset.photos, "Measuring", lambda path: read_picture(path, 1).info["upright_size"]
    )
    dataset = dataset.without_unreadable(failures)
    sizes = table.require([photo.sha256 for photo in dataset.photos], "width", "height")

    photos: list[Photo] = []
    for photo, size in zip(dataset.photos, sizes, strict=True):
        try:
            boxes, flaws = _within_photo(_in_fractions(by_path[photo.path], size), size)
        except UnusableLabelsError as error:
            faults.append((error.kind, photo.path, str(error)))
            continue
        photos.append(replace(photo, boxes=boxes, size=size))
        faults += [(kind, photo.path, detail) for kind, detail in flaws]
    found = sorted(Fault(kind, dataset.name_of(p), printable(why)) for kind, p, why in faults)
    if not any(photo.boxes for photo in photos):
        example = f" For one, {found[0].path}: {found[0].detail}." if found else ""
        raise InputError(f"No readable photo in {root} has a usable box.{example}")
    classes = tuple(annotations.classes)
    return replace(
        dataset, classes=classes, photos=tuple(photos), task=DETECTION, faults=tuple(found)
    )


def faults_by_kind(dataset: Dataset) -> dict[FaultKind, list[Fault]]:
    kinds = FAULTS if dataset.task == DETECTION else {}
    return {kind: [fault for fault in dataset.faults if fault.kind == kind] for kind in kinds}


def warn_of_faults(faults: Iterable[Fault]) -> None:
    paths = defaultdict(list)
    for fault in faults:
        paths[fault.kind].append(fault.path)
    for kind, own in paths.items():
        (title, action), files = FAULTS[kind], list(dict.fromkeys(own))
        logger.warning(
            f"{title}, in {counted(len(files), 'file')}: {listed(files, 2)}. {action} "
            "`edgecnn audit` shows them."
        )


def numbers(texts: Iterable[object], what: str) -> list[float]:
    try:
        values = [float(str(text)) for text in texts]
    except ValueError:
        values = [math.nan]
    if not all(map(math.isfinite, values)):
        raise UnusableLabelsError("bad_labels", f"{what} has something that is not a number")
    return values


def _one_for_each_photo(
    marked: Iterable[Marked], faults: list[tuple[FaultKind, Path, str]]
) -> dict[Path, Marked]:
    """Of those that agree, the most held-out one counts."""
    by_path, chosen = defaultdict(list), {}
    for own in marked:
        by_path[own.path].append(own)
    for path, versions in by_path.items():
        if len({frozenset(own.boxes) for own in versions}) > 1:
            faults.append(("bad_labels", path, "two annotations give it different boxes"))
        else:
            chosen[path] = max(versions, key=lambda own: SPLITS.index(own.split or "train"))
    return chosen


def _in_fractions(marked: Marked, size: Size) -> list[Box]:
    if not marked.in_pixels:
        return list(marked.boxes)
    frame = marked.frame if marked.frame and min(marked.frame) > 0 else size
    corners = np.reshape([box.edges for box in marked.boxes], (-1, 2, 2)) / frame
    if not _same_shape(frame, size):
        # Some tools ignore a photo's orientation tag, and so label it lying on its side.
        with open_image(marked.path) as image:
            turn = exif_transposition(image)
        if turn not in _REVERSED or not _same_shape(frame[::-1], size):
            raise UnusableLabelsError(
                "bad_labels",
                f"its labels are for {frame[0]:g}×{frame[1]:g} pixels, and it has "
                f"{size[0]}×{size[1]}",
            )
        corners = corners[..., ::-1]
        corners = np.where(_REVERSED[turn], 1 - corners[:, ::-1], corners)
    edges = corners.reshape(-1, 4).tolist()
    return [replace(box, edges=tuple(own)) for box, own in zip(marked.boxes, edges, strict=True)]


def _same_shape(frame: Sequence[float], size: Size) -> bool:
    return abs(math.log(frame[0] * size[1] / (frame[1] * size[0]))) <= _SAME_SHAPE


def _within_photo(
    boxes: Sequence[Box], size: Size
) -> tuple[tuple[Box, ...], list[tuple[FaultKind, str]]]:
    kept: list[Box] = []
    flaws: list[tuple[FaultKind, str]] = []
    for box in boxes:
        left, top, right, bottom = (min(max(edge, 0.0), 1.0) for edge in box.edges)
        inside = left, top, right, bottom
        if _is_empty(box.edges, size):
            flaws.append(("empty_boxes", f"a box of {box.label!r} has no width or no height"))
            continue
        if (excess := max(-min(box.edges), max(box.edges) - 1)) > _SLACK:
            flaws.append(("out_of_range", f"a box of {box.label!r} is {excess:.0%} past the edge"))
        if not _is_empty(inside, size):
            kept.append(replace(box, edges=inside))
    if boxes and not kept and any(kind == "out_of_range" for kind, _ in flaws):
        raise UnusableLabelsError("bad_labels", "all of its boxes are outside it")
    return tuple(dict.fromkeys(kept)), flaws


def _is_empty(edges: BoxXYXY, size: Size) -> bool:
    return min((edges[2] - edges[0]) * size[0], (edges[3] - edges[1]) * size[1]) < 0.5
