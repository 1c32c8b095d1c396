"""Pascal VOC: an XML file for each photo."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from edgecnn.data.photos import Box, Split, as_label
from edgecnn.data.readers.annotations.layout import PhotoFinder, annotation_sides, is_photo
from edgecnn.data.readers.annotations.marks import Annotations, Marked, UnusableLabelsError, numbers
from edgecnn.runtime.errors import raise_if_machine_failed, reading


def is_voc(path: Path) -> bool:
    with reading(path), path.open("rb") as stream:
        start = stream.read(500).replace(b"\0", b"")
    return path.suffix.lower() == ".xml" and bool(re.search(rb"<annotation[\s>]", start))


def read_voc(files: Sequence[Path], photos: PhotoFinder) -> Annotations:
    found = Annotations(photos.root)
    folder_sides = annotation_sides(files)
    for path in files:
        try:
            found.marked.append(_marked(path, photos, folder_sides.get(path.parent)))
        except UnusableLabelsError as error:
            found.faults.append((error.kind, path, str(error)))
    found.classes = sorted({box.label for own in found.marked for box in own.boxes})
    return found


def _marked(path: Path, photos: PhotoFinder, folder_side: Split | None) -> Marked:
    try:
        tree = ElementTree.parse(path)
    except (ElementTree.ParseError, OSError, LookupError, ValueError) as error:
        raise_if_machine_failed(error, path)
        raise UnusableLabelsError("bad_labels", f"it is not readable XML ({error})") from error
    # Files get renamed in pairs, and the name inside then belongs to another photo, or to none.
    named = Path(tree.findtext("filename", "").strip() or path.name)
    own_name = path.stem + (named.suffix if is_photo(named) else path.suffix)
    photo = photos.find(own_name if photos.has(path.name) else str(named), path)
    size = [tree.findtext(f"size/{side}", "").strip() or 0 for side in ("width", "height")]
    width, height = numbers(size, "its size")
    boxes = [_box(element) for element in tree.iterfind("object")]
    side = photos.side_of(photo) or folder_side
    return Marked(photo, side, boxes, in_pixels=True, frame=(width, height))


def _box(element: ElementTree.Element) -> Box:
    if not (label := as_label(element.findtext("name", "").strip())):
        raise UnusableLabelsError("unknown_classes", "a box has no name")
    texts = (element.findtext(f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
    left, top, right, bottom = numbers(texts, f"a box of {label!r}")
    # A box that was dragged upwards or leftwards is stored so by some tools.
    edges = min(left, right), min(top, bottom), max(left, right), max(top, bottom)
    return Box(label, edges, ignored=element.findtext("difficult", "").strip() == "1")
