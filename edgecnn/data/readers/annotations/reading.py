"""Find a folder's annotations, whichever the format, and read them."""

from collections.abc import Iterator
from pathlib import Path

from edgecnn.data.photos import Dataset
from edgecnn.data.readers.annotations.boxes import Annotations, build_dataset
from edgecnn.data.readers.annotations.coco import is_coco, read_coco
from edgecnn.data.readers.annotations.layout import (
    PhotoFinder,
    annotation_files,
    annotation_folders,
    has_class_folders,
    split_of_folders,
)
from edgecnn.data.readers.annotations.voc import is_voc, read_voc
from edgecnn.data.readers.annotations.yolo import YAML_SUFFIXES, is_yolo, read_yolo
from edgecnn.data.readers.listing import is_hidden
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import listed


def holds_boxes(source: Path) -> bool:
    """Tell whether a source is a detection data set.

    Class folders are for a classifier, even if their photos have annotations beside them.
    """
    if not source.is_dir():
        return source.suffix.lower() in YAML_SUFFIXES
    root = _unwrapped(source)
    if has_class_folders(root):
        has_labels = any(root.glob("[Ll]abels")) or any(root.glob("*/[Ll]abels"))
        return (has_labels and bool(_yaml_files(root))) or (root / "JPEGImages").is_dir()
    return bool(_yaml_files(root)) or any(_annotations_near(root))


def read_boxes(source: Path) -> Dataset:
    """Read a data.yaml, or a folder with YOLO, Pascal VOC or COCO annotations."""
    if source.suffix.lower() in YAML_SUFFIXES and source.is_file():
        return build_dataset(read_yolo(source))
    if source.is_dir():
        root = _unwrapped(source)
        yaml_files = _yaml_files(root)
        if len(yaml_files) > 1:
            names = [file.name for file in yaml_files]
            raise InputError(f"{root} has {listed(names)}. Give one of them.")
        if yaml_files:
            return build_dataset(read_yolo(yaml_files[0]))
        if files := list(_annotations_near(root)):
            return build_dataset(_read_voc_or_coco(root, files))
    raise InputError(
        f"{source} has no boxes that can be read, and a detector needs them. Give a YOLO "
        "data.yaml, or a folder of photos with Pascal VOC or COCO annotations beside them or "
        "in a sibling folder. Boxes are not read from a CSV."
    )


def _read_voc_or_coco(root: Path, files: list[Path]) -> Annotations:
    finder = PhotoFinder(root)
    xml = [path for path in files if path.suffix.lower() == ".xml"]
    if xml and len(xml) < len(files):
        other = next(path for path in files if path.suffix.lower() != ".xml")
        raise InputError(
            f"{root} has two sets of boxes, as in {xml[0]} and {other}. Move one away."
        )
    annotations = (read_voc if xml else read_coco)(files, finder)
    if not all(path.is_relative_to(root) for path in files):
        # A sibling folder may also cover photos that were not asked for.
        annotations.faults = [fault for fault in annotations.faults if fault[0] != "missing_photos"]
    named = {photo.path for photo in annotations.photos} | {
        path for _, path, _ in annotations.faults
    }
    faulty = {path.stem for _, path, _ in annotations.faults}
    annotations.faults += [
        ("missing_labels", photo, "no annotation names it")
        for photo in finder.photos
        if photo not in named and photo.stem not in faulty
    ]
    return annotations


def _unwrapped(folder: Path) -> Path:
    """Descend through lone folders, such as unpacking an archive leaves."""
    inside = [path for path in folder.iterdir() if not is_hidden(path.name)]
    is_wrapper = len(inside) == 1 and inside[0].is_dir() and not inside[0].is_symlink()
    return (
        _unwrapped(inside[0]) if is_wrapper and not split_of_folders([inside[0].name]) else folder
    )


def _yaml_files(root: Path) -> list[Path]:
    files = sorted(p for p in root.glob("[!.]*.[yY]*") if p.is_file() and is_yolo(p))
    return [path for path in files if path.stem == "data"] or files


def _annotations_near(root: Path) -> Iterator[Path]:
    """Yield the annotation files in the folder, or else those in its sibling folders."""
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
