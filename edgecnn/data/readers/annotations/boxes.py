"""Boxes as an annotation file gives them, and the checks that turn those into a data set."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from edgecnn.data.database import CacheTable
from edgecnn.data.hashing import ListedFile, identify
from edgecnn.data.photos import (
    BOXED,
    SPLITS,
    Box,
    Dataset,
    Fault,
    FaultKind,
    Photo,
    Split,
    as_label,
)
from edgecnn.data.readers.annotations.faults import UnusableLabelsError
from edgecnn.data.readers.folders import SUBFOLDER
from edgecnn.data.readers.user_splits.finding import with_user_split
from edgecnn.runtime.card import DETECTION
from edgecnn.runtime.decoding import exif_transposition, open_image, read_picture
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.preprocessing import BoxXYXY, Size
from edgecnn.runtime.text import printable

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


@dataclass(frozen=True)
class AnnotatedPhoto:
    """One photo's boxes, as its annotation states them."""

    path: Path
    split: Split | None
    boxes: Sequence[Box]
    in_pixels: bool = False  # or else in fractions of the upright photo
    frame: tuple[float, float] | None = None  # the size that the annotation says the photo has


@dataclass
class Annotations:
    """All that a reader has collected from annotation files, before any photo is opened."""

    root: Path
    classes: list[str] = field(default_factory=list)
    photos: list[AnnotatedPhoto] = field(default_factory=list)
    faults: list[tuple[FaultKind, Path, str]] = field(default_factory=list)
    states_its_split: bool = False  # so that no list and no folder's name can add to it

    @contextmanager
    def recording_faults(self, path: Path) -> Iterator[None]:
        """Let one photo's unusable labels cost only that photo."""
        try:
            yield
        except UnusableLabelsError as error:
            self.faults.append((error.kind, path, str(error)))

    def with_classes_in_use(self) -> Self:
        boxes = (box for photo in self.photos for box in photo.boxes)
        return replace(self, classes=sorted({box.label for box in boxes if not box.ignored}))

    def with_unnamed(self, photos: Iterable[Path], files: Iterable[Path]) -> Self:
        """Add a fault for each of the photos that these label files say nothing of."""
        faults = self.faults
        if not all(path.is_relative_to(self.root) for path in files):
            # A sibling folder may also cover photos that were not asked for.
            faults = [fault for fault in faults if fault[0] != "missing_photos"]
        named = {photo.path for photo in self.photos}
        faulty = {path.stem for _, path, _ in faults}
        unnamed = (photo for photo in photos if photo not in named and photo.stem not in faulty)
        return replace(
            self,
            faults=[*faults, *(("missing_labels", p, "no annotation names it") for p in unnamed)],
        )


def box_around(name: object, points: Sequence[float]) -> Box:
    """Return the box around points that are listed as x, y, x, y and so on, in any order."""
    label = "" if name is None else as_label(str(name).strip())
    if not label:
        raise UnusableLabelsError("unknown_classes", "a box has no name")
    if len(points) < 4 or len(points) % 2:
        raise UnusableLabelsError("bad_labels", f"a box of {label!r} lacks a corner")
    xs, ys = points[::2], points[1::2]
    return Box(label, (float(min(xs)), float(min(ys)), float(max(xs)), float(max(ys))))


def build_dataset(annotations: Annotations) -> Dataset:
    """Hash and measure the photos, clip their boxes to them, and record every fault."""
    root = annotations.root
    faults = list(annotations.faults)
    by_path = _one_for_each_photo(annotations.photos, faults)
    files = [ListedFile(photo.path, BOXED, photo.split) for photo in by_path.values()]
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
            boxes, flaws = _clip_to_photo(_in_fractions(by_path[photo.path], size), size)
        except UnusableLabelsError as error:
            faults.append((error.kind, photo.path, str(error)))
            continue
        photos.append(replace(photo, boxes=boxes, size=size))
        faults += [(kind, photo.path, detail) for kind, detail in flaws]
    recorded = sorted(
        Fault(kind, dataset.name_of(p), printable(detail)) for kind, p, detail in faults
    )
    if not any(photo.boxes for photo in photos):
        example = f" For one, {recorded[0].path}: {recorded[0].detail}." if recorded else ""
        raise InputError(f"No readable photo in {root} has a usable box.{example}")
    classes = tuple(annotations.classes)
    return replace(
        dataset, classes=classes, photos=tuple(photos), task=DETECTION, faults=tuple(recorded)
    )


def _one_for_each_photo(
    annotated: Iterable[AnnotatedPhoto], faults: list[tuple[FaultKind, Path, str]]
) -> dict[Path, AnnotatedPhoto]:
    """Keep the most held-out of a photo's annotations, or record a fault if they disagree."""
    by_path = defaultdict(list)
    for photo in annotated:
        by_path[photo.path].append(photo)
    chosen = {}
    for path, versions in by_path.items():
        if len({frozenset(photo.boxes) for photo in versions}) > 1:
            faults.append(("bad_labels", path, "two annotations give it different boxes"))
        else:
            chosen[path] = max(versions, key=lambda photo: SPLITS.index(photo.split or "train"))
    return chosen


def _in_fractions(photo: AnnotatedPhoto, size: Size) -> list[Box]:
    """Return the boxes as fractions of the upright photo, whose size in pixels is `size`."""
    if not photo.in_pixels:
        return list(photo.boxes)
    frame = photo.frame if photo.frame and min(photo.frame) > 0 else size
    corners = np.reshape([box.edges for box in photo.boxes], (-1, 2, 2)) / frame
    if not _same_shape(frame, size):
        # Some tools ignore a photo's orientation tag, and so label it lying sideways.
        with open_image(photo.path) as image:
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
    return [
        replace(box, edges=tuple(box_edges))
        for box, box_edges in zip(photo.boxes, edges, strict=True)
    ]


def _same_shape(frame: Sequence[float], size: Size) -> bool:
    return abs(math.log(frame[0] * size[1] / (frame[1] * size[0]))) <= _SAME_SHAPE


def _clip_to_photo(
    boxes: Sequence[Box], size: Size
) -> tuple[tuple[Box, ...], list[tuple[FaultKind, str]]]:
    """Return the distinct boxes that remain after clipping, and the faults of any."""
    kept: list[Box] = []
    flaws: list[tuple[FaultKind, str]] = []
    for box in boxes:
        left, top, right, bottom = (min(max(edge, 0.0), 1.0) for edge in box.edges)
        inside = left, top, right, bottom
        if _is_empty(box.edges, size):
            flaws.append(("empty_boxes", f"a box of {box.label!r} has no width or no height"))
            continue
        excess = max(-min(box.edges), max(box.edges) - 1)
        if excess > _SLACK:
            flaws.append(("out_of_range", f"a box of {box.label!r} is {excess:.0%} past the edge"))
        if not _is_empty(inside, size):
            kept.append(replace(box, edges=inside))
    if boxes and not kept and any(kind == "out_of_range" for kind, _ in flaws):
        raise UnusableLabelsError("bad_labels", "all of its boxes are outside it")
    return tuple(dict.fromkeys(kept)), flaws


def _is_empty(edges: BoxXYXY, size: Size) -> bool:
    return min((edges[2] - edges[0]) * size[0], (edges[3] - edges[1]) * size[1]) < 0.5
