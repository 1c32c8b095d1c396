"""Read COCO annotations: one JSON file for many photos."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgecnn.data.photos import Box, Split, as_label
from edgecnn.data.readers.annotations.boxes import AnnotatedPhoto, Annotations
from edgecnn.data.readers.annotations.faults import (
    UnusableLabelsError,
    json_document,
    parse_numbers,
)
from edgecnn.data.readers.annotations.layout import PhotoFinder, annotation_splits, split_in_names
from edgecnn.data.readers.user_splits.names import split_named, splits_among

_OTHER_TASKS = ("captions_", "panoptic_", "person_keypoints_", "stuff_")


def is_coco(path: Path) -> bool:
    """Recognise a detection file without parsing it. COCO's other tasks have the same keys."""
    if path.suffix.lower() != ".json" or path.name.startswith(_OTHER_TASKS):
        return False
    content = path.read_bytes().replace(b"\0", b"")
    return all(key in content for key in (b'"images"', b'"annotations"', b'"bbox"'))


def read_coco(files: Sequence[Path], finder: PhotoFinder) -> Annotations:
    """Collect the boxes of these files, in pixels. Crowds are marked as ignored."""
    annotations = Annotations(finder.root)
    folder_splits = annotation_splits(files)
    name_splits = splits_among(path.stem for path in files)
    for path in files:
        split = name_splits.get(path.stem) or folder_splits.get(path.parent)
        if len(files) > 1:  # a lone my_test_project.json divides nothing
            split = split or split_in_names([path.stem])
        with json_document(path, "COCO") as document:
            _add_document(path, document, split, finder, annotations)
    # Exports often list a parent category that nothing belongs to.
    used = {box.label for photo in annotations.photos for box in photo.boxes}
    annotations.classes = [name for name in dict.fromkeys(annotations.classes) if name in used]
    return annotations


def _add_document(
    path: Path,
    document: dict[str, Any],
    file_split: Split | None,
    finder: PhotoFinder,
    annotations: Annotations,
) -> None:
    names = {
        str(category["id"]): as_label(str(category["name"]).strip())
        for category in document["categories"]
        if category["name"] is not None
    }
    annotations.classes += names.values()
    by_image = defaultdict(list)
    for annotation in document["annotations"]:
        by_image[str(annotation["image_id"])].append(annotation)
    for image in document["images"]:
        photo = path
        try:
            photo = finder.find(image["file_name"], path)
            boxes = [_box(annotation, names) for annotation in by_image[str(image["id"])]]
            width, height = parse_numbers(
                (image.get(k) or 0 for k in ("width", "height")), "its size"
            )
        except UnusableLabelsError as error:
            annotations.faults.append((error.kind, photo, str(error)))
            continue
        split = split_named(str(image.get("split", ""))) or file_split or finder.split_of(photo)
        annotations.photos.append(
            AnnotatedPhoto(photo, split, boxes, in_pixels=True, frame=(width, height))
        )


def _box(annotation: dict[str, Any], names: dict[str, str]) -> Box:
    category = str(annotation["category_id"])
    if category not in names:
        raise UnusableLabelsError("unknown_classes", f"category {category} is not listed by name")
    values = parse_numbers(annotation.get("bbox") or (), "a bbox")
    if len(values) != 4:
        raise UnusableLabelsError("bad_labels", f"a {names[category]!r} has no bbox of 4 numbers")
    left, top, width, height = values
    edges = left, top, left + width, top + height
    return Box(names[category], edges, ignored=annotation.get("iscrowd") in (1, "1"))
