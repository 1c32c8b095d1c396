"""COCO: one JSON file for many photos."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgecnn.data.photos import Box, Split, as_label
from edgecnn.data.readers.annotations.layout import PhotoFinder, annotation_sides, side_in
from edgecnn.data.readers.annotations.marks import Annotations, Marked, UnusableLabelsError, numbers
from edgecnn.data.readers.user_splits.names import side_named, sides_among
from edgecnn.runtime.errors import InputError

_OTHER_TASKS = ("captions_", "panoptic_", "person_keypoints_", "stuff_")


def is_coco(path: Path) -> bool:
    """Without parsing it. COCO's own files for its other tasks have the same keys."""
    if path.suffix.lower() != ".json" or path.name.startswith(_OTHER_TASKS):
        return False
    content = path.read_bytes().replace(b"\0", b"")
    return all(key in content for key in (b'"images"', b'"annotations"', b'"bbox"'))


def read_coco(files: Sequence[Path], photos: PhotoFinder) -> Annotations:
    found = Annotations(photos.root)
    folder_sides = annotation_sides(files)
    name_sides = sides_among(path.stem for path in files)
    for path in files:
        side = name_sides.get(path.stem) or folder_sides.get(path.parent)
        if files[1:]:  # a lone my_test_project.json divides nothing
            side = side or side_in([path.stem])
        try:
            _add(path, json.loads(path.read_bytes()), side, photos, found)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(
                f"{path} is not a whole COCO file: {cause}. Export it again."
            ) from error
    # Exports often list a parent category that nothing belongs to.
    used = {box.label for own in found.marked for box in own.boxes}
    found.classes = [name for name in dict.fromkeys(found.classes) if name in used]
    return found


def _add(
    path: Path,
    document: dict[str, Any],
    file_side: Split | None,
    photos: PhotoFinder,
    found: Annotations,
) -> None:
    names = {str(own["id"]): as_label(str(own["name"]).strip()) for own in document["categories"]}
    found.classes += names.values()
    by_image = defaultdict(list)
    for annotation in document["annotations"]:
        by_image[str(annotation["image_id"])].append(annotation)
    for image in document["images"]:
        photo = path
        try:
            photo = photos.find(image["file_name"], path)
            boxes = [_box(annotation, names) for annotation in by_image[str(image["id"])]]
            width, height = numbers((image.get(k) or 0 for k in ("width", "height")), "its size")
        except UnusableLabelsError as error:
            found.faults.append((error.kind, photo, str(error)))
            continue
        side = side_named(str(image.get("split", ""))) or file_side or photos.side_of(photo)
        found.marked.append(Marked(photo, side, boxes, in_pixels=True, frame=(width, height)))


def _box(annotation: dict[str, Any], names: dict[str, str]) -> Box:
    if (category := str(annotation["category_id"])) not in names:
        raise UnusableLabelsError("unknown_classes", f"category {category} is not listed")
    if len(values := numbers(annotation.get("bbox") or (), "a bbox")) != 4:
        raise UnusableLabelsError("bad_labels", f"a {names[category]!r} has no bbox of 4 numbers")
    left, top, width, height = values
    edges = left, top, left + width, top + height
    return Box(names[category], edges, ignored=annotation.get("iscrowd") in (1, "1"))
