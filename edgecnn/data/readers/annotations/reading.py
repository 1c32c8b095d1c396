"""Find a folder's annotations, whichever the format, and read them."""

from collections.abc import Iterator
from pathlib import Path

from edgecnn.data.photos import Dataset
from edgecnn.data.readers.annotations.coco import is_coco, read_coco
from edgecnn.data.readers.annotations.layout import (
    PhotoFinder,
    annotation_files,
    annotation_folders,
    folder_side,
    has_class_folders,
)
from edgecnn.data.readers.annotations.marks import Annotations, checked
from edgecnn.data.readers.annotations.voc import is_voc, read_voc
from edgecnn.data.readers.annotations.yolo import YAML_SUFFIXES, is_yolo, read_yolo
from edgecnn.data.readers.listing import is_hidden
from edgecnn.runtime.errors import InputError
from edgecnn.text import listed


def holds_boxes(source: Path) -> bool:
    """Class folders are for a classifier, even if their photos have annotations beside them."""
    if not source.is_dir():
        return source.suffix.lower() in YAML_SUFFIXES
    root = _unwrapped(source)
    if has_class_folders(root):
        has_labels = any(root.glob("[Ll]abels")) or any(root.glob("*/[Ll]abels"))
        return (has_labels and bool(_data_files(root))) or (root / "JPEGImages").is_dir()
    return bool(_data_files(root)) or any(_annotations_near(root))


def read_boxes(source: Path) -> Dataset:
    if source.suffix.lower() in YAML_SUFFIXES and source.is_file():
        return checked(read_yolo(source))
    root = _unwrapped(source) if source.is_dir() else None
    if root and (files := _data_files(root)):
        if files[1:]:
            raise InputError(f"{root} has {listed([f.name for f in files])}. Give one of them.")
        return checked(read_yolo(files[0]))
    if not (root and (files := list(_annotations_near(root)))):
        raise InputError(
            f"{source} has no boxes that can be read, and a detector needs them. Give a YOLO "
            "data.yaml, or a folder of photos with Pascal VOC or COCO annotations beside them or "
            "in a sibling folder. Boxes are not read from a CSV."
        )
    return checked(_read(root, files))


def _read(root: Path, files: list[Path]) -> Annotations:
    photos, xml = PhotoFinder(root), [path for path in files if path.suffix.lower() == ".xml"]
    if xml and len(xml) < len(files):
        other = next(path for path in files if path.suffix.lower() != ".xml")
        raise InputError(
            f"{root} has two sets of boxes, as in {xml[0]} and {other}. Move one away."
        )
    found = (read_voc if xml else read_coco)(files, photos)
    if not all(path.is_relative_to(root) for path in files):
        # A sibling folder may also cover photos that were not asked for.
        found.faults = [fault for fault in found.faults if fault[0] != "missing_photos"]
    named = {own.path for own in found.marked} | {path for _, path, _ in found.faults}
    faulty = {path.stem for _, path, _ in found.faults}
    found.faults += [
        ("missing_labels", photo, "no annotation names it")
        for photo in photos.photos
        if photo not in named and photo.stem not in faulty
    ]
    return found


def _unwrapped(folder: Path) -> Path:
    """As unpacking an archive leaves it."""
    inside = [path for path in folder.iterdir() if not is_hidden(path.name)]
    is_wrapper = len(inside) == 1 and inside[0].is_dir() and not inside[0].is_symlink()
    return _unwrapped(inside[0]) if is_wrapper and not folder_side([inside[0].name]) else folder


def _data_files(root: Path) -> list[Path]:
    files = sorted(p for p in root.glob("[!.]*.[yY]*") if p.is_file() and is_yolo(p))
    return [path for path in files if path.stem == "data"] or files


def _annotations_near(root: Path) -> Iterator[Path]:
    """Those in the folder, or else those in its siblings."""
    inside = filter(_is_annotation, annotation_files([root]))
    if first := next(inside, None):
        yield first
        yield from inside
    else:
        yield from filter(_is_annotation, annotation_files(_annotation_siblings(root)))


def _annotation_siblings(root: Path) -> list[Path]:
    try:
        return annotation_folders(root.absolute().parent)
    except InputError:  # a folder that may be entered and not listed
        return []


def _is_annotation(path: Path) -> bool:
    return path.is_file() and (is_voc(path) or is_coco(path))
