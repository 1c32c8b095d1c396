"""Read Edge Impulse's exports: info.labels, and the older bounding_boxes.labels. Both are JSON."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgecnn.data.hashing import ListedFile
from edgecnn.data.photos import Box, Dataset, Split, as_label
from edgecnn.data.readers.annotations.boxes import AnnotatedPhoto, Annotations, box_around
from edgecnn.data.readers.annotations.faults import json_document, parse_numbers
from edgecnn.data.readers.annotations.layout import PhotoFinder
from edgecnn.data.readers.listed_photos import dataset_of
from edgecnn.data.readers.tables import resolve_path
from edgecnn.text_files import read_text

_NAME = "Edge Impulse"
_A_LIST_OF_BOXES = re.compile(r'\[\s*\{[^{}]*"x"\s*:')
# Its third category, "split", leaves the choice open.
_SPLITS: dict[str, Split] = {"training": "train", "validation": "val", "testing": "test"}


def has_boxes(path: Path) -> bool:
    return path.suffix == ".labels" and bool(_A_LIST_OF_BOXES.search(read_text(path)))


def has_classes(path: Path) -> bool:
    return path.suffix == ".labels" and '"files"' in read_text(path) and not has_boxes(path)


def read(root: Path, files: Sequence[Path]) -> Dataset:
    listed, unlabelled = [], []
    for path in files:
        with json_document(path, _NAME) as document:
            for entry in document["files"]:
                photo, split = resolve_path(path.parent, entry["path"]), _split_of(entry)
                if label := (entry.get("label") or {}).get("label"):
                    listed.append(ListedFile(photo, as_label(str(label)), split))
                else:
                    unlabelled.append((photo, f"{path.name} gives it no label"))
    return dataset_of(root, listed, unlabelled, {}, files[0])


def read_boxes(files: Sequence[Path], finder: PhotoFinder) -> Annotations:
    annotations = Annotations(finder.root)
    for path in files:
        with json_document(path, _NAME) as document:
            entries = document.get("files") or [
                {"path": name, "boundingBoxes": boxes}
                for name, boxes in document["boundingBoxes"].items()
            ]
            for entry in entries:
                with annotations.recording_faults(path):
                    photo = finder.find(entry["path"], path)
                    boxes = list(map(_box, entry.get("boundingBoxes") or ()))
                    split = _split_of(entry) or finder.split_of(photo)
                    annotations.photos.append(AnnotatedPhoto(photo, split, boxes, in_pixels=True))
    return annotations.with_classes_in_use()


def _split_of(entry: dict[str, Any]) -> Split | None:
    return _SPLITS.get(entry.get("category", ""))


def _box(box: dict[str, Any]) -> Box:
    x, y, width, height = parse_numbers(
        (box[key] for key in ("x", "y", "width", "height")), "a box"
    )
    return box_around(box["label"], [x, y, x + width, y + height])
