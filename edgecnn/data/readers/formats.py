"""Every format of labels that edgecnn reads, and how one is chosen for a source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path

from edgecnn.data.photos import Dataset
from edgecnn.data.readers import csv_table, edge_impulse, file_names, one_hot
from edgecnn.data.readers.annotations import box_table, coco, cvat, labelme, voc, yolo
from edgecnn.data.readers.annotations.boxes import Annotations, build_dataset
from edgecnn.data.readers.annotations.layout import PhotoFinder
from edgecnn.data.readers.folders import read_class_folders
from edgecnn.data.readers.label_search import LabelSearch, with_companions
from edgecnn.runtime.card import CLASSIFICATION, DETECTION
from edgecnn.runtime.errors import InputError


class Rank(IntEnum):
    """Where a folder has files of several formats, the lowest rank is read."""

    DESCRIPTION = 0  # a file that says what the whole data set is
    ANNOTATIONS = 1
    TABLE = 2  # these are often derived from the annotations beside them


@dataclass(frozen=True)
class Format:
    name: str
    task: str
    rank: Rank
    recognises: Callable[[Path], bool]
    read: Callable[[Path, Sequence[Path]], Dataset]  # from the photos' folder and the label files


def _boxes(
    collect: Callable[[Sequence[Path], PhotoFinder], Annotations],
) -> Callable[[Path, Sequence[Path]], Dataset]:
    def read(root: Path, files: Sequence[Path]) -> Dataset:
        finder = PhotoFinder(root)
        return build_dataset(collect(files, finder).with_unnamed(finder.photos, files))

    return read


_DATA_FILE = Format("YOLO", DETECTION, Rank.DESCRIPTION, yolo.is_data_file, yolo.read_data_file)
FORMATS = (
    _DATA_FILE,
    Format("YOLO", DETECTION, Rank.ANNOTATIONS, yolo.is_names_file, _boxes(yolo.read_by_names)),
    Format("Pascal VOC", DETECTION, Rank.ANNOTATIONS, voc.is_voc, _boxes(voc.read_voc)),
    Format("COCO", DETECTION, Rank.ANNOTATIONS, coco.is_coco, _boxes(coco.read_coco)),
    Format("CVAT", DETECTION, Rank.ANNOTATIONS, cvat.is_cvat, _boxes(cvat.read_cvat)),
    Format("LabelMe", DETECTION, Rank.ANNOTATIONS, labelme.is_labelme, _boxes(labelme.read)),
    Format(
        "Edge Impulse",
        DETECTION,
        Rank.ANNOTATIONS,
        edge_impulse.has_boxes,
        _boxes(edge_impulse.read_boxes),
    ),
    Format("Edge Impulse", CLASSIFICATION, Rank.TABLE, edge_impulse.has_classes, edge_impulse.read),
    Format("CSV of boxes", DETECTION, Rank.TABLE, box_table.is_box_table, _boxes(box_table.read)),
    Format("one-hot CSV", CLASSIFICATION, Rank.TABLE, one_hot.is_one_hot, one_hot.read),
    Format("CSV", CLASSIFICATION, Rank.TABLE, csv_table.is_label_table, csv_table.read),
)


def holds_boxes(source: Path) -> bool:
    """Tell whether a source is a detection data set."""
    found = _find(source)
    return bool(found and found[0].task == DETECTION)


def read_classes(source: Path) -> Dataset:
    """Read a data set with one class for each photo, and refuse boxes."""
    if found := _find(source):
        if found[0].task == DETECTION:
            raise InputError(
                f"{source} has boxes, and this needs one class for each photo. Give class folders, "
                "or train a detector with `edgecnn train DATA`."
            )
        return _read(*found)
    if source.is_file():  # the reader of tables says what is wrong with it
        return csv_table.read_table(source)
    if named := file_names.read(source):
        return replace(named, format="classes in the files' names")
    return replace(read_class_folders(source), format="class folders")


def read_boxes(source: Path) -> Dataset:
    """Read a data set with boxes, even if its photos are in class folders too."""
    if found := _find(source, only=DETECTION):
        return _read(*found)
    names = ", ".join(dict.fromkeys(each.name for each in FORMATS if each.task == DETECTION))
    raise InputError(
        f"{source} has no boxes that can be read, and a detector needs them. The formats are: "
        f"{names}."
    )


def _read(chosen: Format, root: Path, files: Sequence[Path]) -> Dataset:
    return replace(chosen.read(root, files), format=chosen.name)


def _find(source: Path, only: str | None = None) -> tuple[Format, Path, list[Path]] | None:
    """Return a source's format, the folder of its photos and its label files, if it has any."""
    formats = [each for each in FORMATS if only in (None, each.task)]

    def format_of(path: Path) -> Format | None:
        return next((each for each in formats if each.recognises(path)), None)

    if source.is_file():
        if source.suffix.lower() in yolo.YAML_SUFFIXES:  # its reader says what is wrong with it
            return _DATA_FILE, source.parent, [source]
        chosen = format_of(source)
        return (chosen, *with_companions(source, chosen.recognises)) if chosen else None

    search = LabelSearch(source, despite_classes=bool(only))
    if described := search.data_files():
        return _DATA_FILE, search.root, described
    for candidates in search.candidates():
        found: dict[Format, list[Path]] = {}
        for path in candidates:
            if (each := format_of(path)) and each.rank > Rank.DESCRIPTION:
                found.setdefault(each, []).append(path)
        if found:
            first, *rivals = (each for each in found if each.rank == min(f.rank for f in found))
            if rivals:
                raise InputError(
                    f"{source} has two sets of labels: {first.name} in {found[first][0]}, and "
                    f"{rivals[0].name} in {found[rivals[0]][0]}. Give one of those files, or move "
                    "the other away."
                )
            return first, search.root, found[first]
    return None
