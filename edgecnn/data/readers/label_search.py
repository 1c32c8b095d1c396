"""Where a data set's label files may be: in its folder, beside it, or beside one that was given."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from edgecnn.data.readers.annotations import labelme, voc
from edgecnn.data.readers.annotations.layout import (
    annotation_folders,
    has_class_folders,
    is_photo,
    split_of_folders,
)
from edgecnn.data.readers.annotations.yolo import (
    YAML_SUFFIXES,
    is_data_file,
    is_names_file,
    labels_file,
)
from edgecnn.data.readers.listing import files_in, is_hidden, subfolders, walk_files
from edgecnn.data.readers.tables import TABLE_SUFFIXES
from edgecnn.data.readers.user_splits.names import parse_name, splits_among
from edgecnn.runtime.decoding import PHOTO_SUFFIXES
from edgecnn.runtime.errors import InputError

_ANNOTATION_SUFFIXES = (".xml", ".json")
LABEL_SUFFIXES = (*_ANNOTATION_SUFFIXES, *TABLE_SUFFIXES, *YAML_SUFFIXES, ".labels", ".names")
# A tool's export has these at its top, whatever its photos' folders are called.
_EXPORT_FILES = ("annotations.xml", "info.labels")


class LabelSearch:
    """The files in a folder that may hold its labels.

    Class folders are for a classifier, even if their photos have annotations beside them, unless
    the search is `despite_classes`.
    """

    def __init__(self, folder: Path, *, despite_classes: bool) -> None:
        self.root = _unwrapped(folder)
        self._has_classes = not despite_classes and has_class_folders(self.root)

    def data_files(self) -> list[Path]:
        """List the YOLO data files that are nearest to the top."""
        folders = [self.root]
        for _ in range(2):
            files = [path for folder in folders for path in _data_files_in(folder)]
            if files and (not self._has_classes or self._has_yolo_labels()):
                return [path for path in files if path.stem == "data"] or files
            folders = [] if self._has_classes else subfolders(self.root)
        return []

    def candidates(self) -> Iterator[Iterable[Path]]:
        """Yield the folder's files, then those of siblings such as Annotations, then its CSVs."""
        root = self.root
        has_tools_layout = (root / "JPEGImages").is_dir() or (
            (root / "images").is_dir() and (root / "labels").is_dir()
        )
        if self._has_classes and not has_tools_layout:
            yield [root / name for name in _EXPORT_FILES if (root / name).is_file()]
            return
        inside = list(_label_files(root))
        yield (
            path
            for path in inside
            if path.suffix.lower() not in TABLE_SUFFIXES or is_names_file(path)
        )
        files = (path for folder in _annotation_siblings(root) for path in _label_files(folder))
        yield (path for path in files if path.suffix.lower() in _ANNOTATION_SUFFIXES)
        yield (path for path in inside if path.suffix.lower() in (".csv", ".tsv"))

    def _has_yolo_labels(self) -> bool:
        return any(labels_file(path).is_file() for path in walk_files(self.root) if is_photo(path))


def with_companions(file: Path, recognises: Callable[[Path], bool]) -> tuple[Path, list[Path]]:
    """Return the photos' folder, and this label file with those for the other splits or photos."""
    folder, files = file.parent, [file]
    siblings = _split_siblings(folder)
    namesakes = [each / file.name for each in siblings if (each / file.name).is_file()]
    if namesakes and not _describes_one_photo(file):
        folder, files = _above(folder), [file, *namesakes]
    else:
        name = parse_name(file.stem)
        others = [p for p in files_in(folder, PHOTO_SUFFIXES) if p.suffix == file.suffix]
        if _describes_one_photo(file):
            files = others
        elif name.split == "train":
            alike = [p for p in others if parse_name(p.stem).other_words == name.other_words]
            splits = splits_among(path.stem for path in alike)
            files += [path for path in alike if splits.get(path.stem, "train") != "train"]
    if not any(map(is_photo, walk_files(folder))):  # as in annotations/
        folder = _above(folder)
    return folder, list(filter(recognises, files))


def _describes_one_photo(file: Path) -> bool:
    return voc.is_voc(file) or labelme.is_labelme(file)


def _split_siblings(folder: Path) -> list[Path]:
    """List the folders of the other splits, if this one is the training split's."""
    name = folder.absolute().name
    if split_of_folders([name]) != "train":
        return []
    siblings = subfolders(_above(folder))
    splits = splits_among(path.name for path in siblings)
    return [path for path in siblings if splits.get(path.name, "train") != "train"]


def _above(folder: Path) -> Path:
    return folder.parent if folder.name not in ("", "..") else folder.resolve().parent


def _label_files(folder: Path) -> Iterator[Path]:
    files = (path for path in walk_files(folder) if path.name.lower().endswith(LABEL_SUFFIXES))
    return filter(Path.is_file, files)


def _data_files_in(folder: Path) -> list[Path]:
    return [p for p in files_in(folder, PHOTO_SUFFIXES) if p.is_file() and is_data_file(p)]


def _unwrapped(folder: Path) -> Path:
    """Descend through lone folders, such as unpacking an archive leaves."""
    inside = [path for path in folder.iterdir() if not is_hidden(path.name)]
    is_wrapper = len(inside) == 1 and inside[0].is_dir() and not inside[0].is_symlink()
    return (
        _unwrapped(inside[0]) if is_wrapper and not split_of_folders([inside[0].name]) else folder
    )


def _annotation_siblings(root: Path) -> list[Path]:
    try:
        return annotation_folders(root.absolute().parent)
    except InputError:  # a folder that may be entered and not listed
        return []
