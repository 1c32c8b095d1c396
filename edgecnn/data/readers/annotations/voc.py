"""Read Pascal VOC annotations: an XML file for each photo."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from edgecnn.data.photos import Box, Split
from edgecnn.data.readers.annotations.boxes import AnnotatedPhoto, Annotations, box_around
from edgecnn.data.readers.annotations.faults import UnusableLabelsError, parse_numbers
from edgecnn.data.readers.annotations.layout import PhotoFinder, annotation_splits, first_bytes
from edgecnn.runtime.errors import raise_if_machine_failed


def is_voc(path: Path) -> bool:
    """Recognise a VOC file by its first bytes."""
    return path.suffix.lower() == ".xml" and bool(
        re.search(rb"<annotation[\s>]", first_bytes(path))
    )


def read_voc(files: Sequence[Path], finder: PhotoFinder) -> Annotations:
    """Collect the boxes of these files, in pixels. Difficult objects are marked as ignored."""
    annotations = Annotations(finder.root)
    folder_splits = annotation_splits(files)
    for path in files:
        with annotations.recording_faults(path):
            annotations.photos.append(_read_file(path, finder, folder_splits.get(path.parent)))
    annotations.classes = sorted({box.label for photo in annotations.photos for box in photo.boxes})
    return annotations


def _read_file(path: Path, finder: PhotoFinder, folder_split: Split | None) -> AnnotatedPhoto:
    try:
        tree = ElementTree.parse(path)
    except (ElementTree.ParseError, OSError, LookupError, ValueError) as error:
        raise_if_machine_failed(error, path)
        raise UnusableLabelsError("bad_labels", f"it is not readable XML ({error})") from error
    photo = finder.find_paired(tree.findtext("filename", ""), path)
    size = [tree.findtext(f"size/{tag}", "").strip() or 0 for tag in ("width", "height")]
    width, height = parse_numbers(size, "its size")
    boxes = [_box(element) for element in tree.iterfind("object")]
    split = finder.split_of(photo) or folder_split
    return AnnotatedPhoto(photo, split, boxes, in_pixels=True, frame=(width, height))


def _box(element: ElementTree.Element) -> Box:
    label = element.findtext("name", "").strip()
    texts = (element.findtext(f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
    # A box that was dragged upwards or leftwards is stored so by some tools.
    box = box_around(label, parse_numbers(texts, f"a box of {label!r}"))
    return replace(box, ignored=element.findtext("difficult", "").strip() == "1")
