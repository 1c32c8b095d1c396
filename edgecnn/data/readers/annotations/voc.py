"""Read Pascal VOC annotations: an XML file for each photo."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from edgecnn.data.photos import Box, Split, as_label
from edgecnn.data.readers.annotations.boxes import AnnotatedPhoto, Annotations
from edgecnn.data.readers.annotations.faults import UnusableLabelsError, parse_numbers
from edgecnn.data.readers.annotations.layout import PhotoFinder, annotation_splits, is_photo
from edgecnn.runtime.errors import raise_if_machine_failed, reading


def is_voc(path: Path) -> bool:
    """Recognise a VOC file by its first bytes."""
    with reading(path), path.open("rb") as stream:
        start = stream.read(500).replace(b"\0", b"")
    return path.suffix.lower() == ".xml" and bool(re.search(rb"<annotation[\s>]", start))


def read_voc(files: Sequence[Path], finder: PhotoFinder) -> Annotations:
    """Collect the boxes of these files, in pixels. Difficult objects are marked as ignored."""
    annotations = Annotations(finder.root)
    folder_splits = annotation_splits(files)
    for path in files:
        try:
            annotations.photos.append(_read_file(path, finder, folder_splits.get(path.parent)))
        except UnusableLabelsError as error:
            annotations.faults.append((error.kind, path, str(error)))
    annotations.classes = sorted({box.label for photo in annotations.photos for box in photo.boxes})
    return annotations


def _read_file(path: Path, finder: PhotoFinder, folder_split: Split | None) -> AnnotatedPhoto:
    try:
        tree = ElementTree.parse(path)
    except (ElementTree.ParseError, OSError, LookupError, ValueError) as error:
        raise_if_machine_failed(error, path)
        raise UnusableLabelsError("bad_labels", f"it is not readable XML ({error})") from error
    # Files get renamed in pairs, and the name inside then belongs to another photo, or to none.
    named = Path(tree.findtext("filename", "").strip() or path.name)
    paired_name = path.stem + (named.suffix if is_photo(named) else path.suffix)
    photo = finder.find(paired_name if finder.has(path.name) else str(named), path)
    size = [tree.findtext(f"size/{tag}", "").strip() or 0 for tag in ("width", "height")]
    width, height = parse_numbers(size, "its size")
    boxes = [_box(element) for element in tree.iterfind("object")]
    split = finder.split_of(photo) or folder_split
    return AnnotatedPhoto(photo, split, boxes, in_pixels=True, frame=(width, height))


def _box(element: ElementTree.Element) -> Box:
    label = as_label(element.findtext("name", "").strip())
    if not label:
        raise UnusableLabelsError("unknown_classes", "a box has no name")
    texts = (element.findtext(f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
    left, top, right, bottom = parse_numbers(texts, f"a box of {label!r}")
    # A box that was dragged upwards or leftwards is stored so by some tools.
    edges = min(left, right), min(top, bottom), max(left, right), max(top, bottom)
    return Box(label, edges, ignored=element.findtext("difficult", "").strip() == "1")
