"""Read CVAT's own XML, for images or for video: one file for many photos."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from edgecnn.data.photos import Box
from edgecnn.data.readers.annotations.boxes import AnnotatedPhoto, Annotations, box_around
from edgecnn.data.readers.annotations.faults import parse_numbers
from edgecnn.data.readers.annotations.layout import PhotoFinder, first_bytes
from edgecnn.data.readers.user_splits.names import split_named
from edgecnn.runtime.errors import InputError, reading


def is_cvat(path: Path) -> bool:
    pattern = rb"<annotations>\s*<(version|meta|image|track)\b"
    return path.suffix.lower() == ".xml" and bool(re.search(pattern, first_bytes(path)))


def read_cvat(files: Sequence[Path], finder: PhotoFinder) -> Annotations:
    """Collect the box around each rectangle, polygon, ellipse and mask, in pixels."""
    annotations = Annotations(finder.root)
    for path in files:
        try:
            with reading(path):
                tree = ElementTree.parse(path).getroot()
        except ElementTree.ParseError as error:
            raise InputError(f"{path} is not whole XML: {error}. Export it again.") from error
        for image in (*tree.iterfind("image"), *_frames_of_tracks(tree)):
            with annotations.recording_faults(path):
                subset = image.get("subset", "")  # a project's export has a folder for each
                photo = finder.find(f"{subset}/{image.get('name')}".lstrip("/"), path)
                sides = (image.get(key) or 0 for key in ("width", "height"))
                width, height = parse_numbers(sides, "its size")
                split = split_named(subset) or finder.split_of(photo)
                boxes = list(_boxes(image))
                annotations.photos.append(
                    AnnotatedPhoto(photo, split, boxes, True, (width, height))
                )
    return annotations.with_classes_in_use()


def _frames_of_tracks(tree: ElementTree.Element) -> Iterator[ElementTree.Element]:
    """Turn a video's tracks into the <image> that each of its frames would have had."""
    by_frame = defaultdict(list)
    for track in tree.iterfind("track"):
        for shape in track:
            if shape.get("outside") != "1":
                shape.set("label", track.get("label", ""))
                by_frame[track.get("subset", ""), shape.get("frame", "")].append(shape)
    for (subset, frame), shapes in by_frame.items():
        image = ElementTree.Element("image", name=f"frame_{frame.zfill(6)}", subset=subset)
        image.extend(shapes)
        yield image


def _boxes(shapes: Iterable[ElementTree.Element]) -> Iterator[Box]:
    for shape in shapes:
        if shape.tag == "box":
            left, top, right, bottom = _numbers(shape, "xtl ytl xbr ybr")
            centre = np.array([left + right, top + bottom]) / 2
            reach = _turning(shape) @ (np.array([right - left, bottom - top]) / 2)
            points = [*(centre - reach), *(centre + reach)]
        elif shape.tag == "ellipse":
            centre, radii = np.reshape(_numbers(shape, "cx cy rx ry"), (2, 2))
            reach = np.linalg.norm(_turning(shape) * radii, axis=1)
            points = [*(centre - reach), *(centre + reach)]
        elif shape.tag == "polygon":
            points = parse_numbers(re.split("[;,]", shape.get("points", "")), "a polygon")
        elif shape.tag == "mask":
            left, top, width, height = _numbers(shape, "left top width height")
            points = [left, top, left + width, top + height]
        else:  # tags, points and lines enclose nothing
            continue
        yield box_around(shape.get("label"), points)


def _numbers(shape: ElementTree.Element, names: str) -> list[float]:
    return parse_numbers(map(shape.get, names.split()), f"a {shape.tag}")


def _turning(shape: ElementTree.Element) -> np.ndarray:
    """Return how far each of a rotated shape's half-sides reaches along x and along y."""
    [degrees] = parse_numbers([shape.get("rotation", 0)], "a rotation")
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    return np.array([[cos, sin], [sin, cos]])
