"""Read YOLO annotations: a data.yaml or a classes.txt, and a text file for each photo.

The data.yaml's `download` script is never run.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from edgecnn.data.photos import SPLITS, Box, Dataset, Split, as_label
from edgecnn.data.readers.annotations.boxes import AnnotatedPhoto, Annotations, build_dataset
from edgecnn.data.readers.annotations.faults import UnusableLabelsError, parse_numbers
from edgecnn.data.readers.annotations.layout import PhotoFinder, is_photo
from edgecnn.data.readers.listing import subfolders, walk_files
from edgecnn.data.readers.user_splits.names import parse_name, split_named, splits_among
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import listed
from edgecnn.text_files import read_text

logger = logging.getLogger(__name__)

YAML_SUFFIXES = (".yaml", ".yml")

_NOTHING = ("", "null", "~", "None")
_LABEL_FOLDERS = {"images": "labels", "Images": "Labels"}
_NAMES_FILES = ("classes.txt", "labels.txt", "class_names.txt", "_darknet.labels")
_MAX_CLASSES = 10_000


def read_data_file(root: Path, files: Sequence[Path]) -> Dataset:
    if len(files) > 1:
        names = [str(file.relative_to(root)) for file in files]
        raise InputError(f"{root} has {listed(names)}. Give one of them.")
    return build_dataset(_collect(files[0]))


def is_names_file(path: Path) -> bool:
    """Recognise a list of classes, such as classes.txt, that has YOLO's labels near it."""
    if path.suffix != ".names" and path.name.lower() not in _NAMES_FILES:
        return False
    # It may lie among the labels, in labels/ or labels/train.
    folder = path.absolute().parent
    top = next((p.parent for p in (folder, folder.parent) if p.name.lower() == "labels"), folder)
    return any(labels_file(photo).is_file() for photo in walk_files(top) if is_photo(photo))


def read_by_names(files: Sequence[Path], finder: PhotoFinder) -> Annotations:
    """Collect the boxes of every folder of photos, whose classes these files list."""
    names, *others = ([line.strip() for line in read_text(p).strip().splitlines()] for p in files)
    for path, other in zip(files[1:], others, strict=True):
        if other != names:
            raise InputError(f"{files[0]} and {path} list different classes. Delete the wrong one.")
    annotations = Annotations(finder.root, _class_names({"names": names}, files[0]))
    by_folder = defaultdict(list)
    for photo in finder.photos:
        by_folder[photo.parent].append(photo)
    for photos in by_folder.values():
        _add_photos(photos, finder.split_of(photos[0]), annotations, has_keypoints=False)
    return annotations


def _collect(path: Path) -> Annotations:
    """Collect the boxes of each split that a data.yaml names, as fractions of the photo."""
    config = _load_yaml(path)
    annotations = Annotations(path.parent, _class_names(config, path))
    keys = splits_among(key for key, value in config.items() if _names_photos(key, value))
    listed_before: list[set[Path]] = []
    for split in SPLITS:
        values = [config[key] for key in keys if keys[key] == split]
        lines = [str(line) for v in values for line in (v if isinstance(v, list) else [v])]
        photos = [photo for line in lines for photo in _list_photos(line, split, config, path)]
        # A split that only repeats another is how the format says that there is none.
        if photos and {*photos} not in listed_before:
            listed_before.append({*photos})
            _add_photos(photos, split, annotations, has_keypoints="kpt_shape" in config)
    if not listed_before:
        raise InputError(f"{path} names no photos. Add a line such as `train: images/train`.")
    annotations.states_its_split = len(listed_before) > 1
    return annotations


def _names_photos(key: str, value: object) -> bool:
    """Whether a key gives a split's photos. A setting such as `val_split: 0.2` does not."""
    is_setting = re.fullmatch(r"0?\.\d+|true|false", str(value), re.IGNORECASE)
    return bool(split_named(key)) and value not in _NOTHING and not is_setting


def is_data_file(path: Path) -> bool:
    """Recognise a data.yaml without parsing it."""
    if path.suffix.lower() not in YAML_SUFFIXES:
        return False
    content = path.read_bytes().replace(b"\0", b"").lower()
    return b"train" in content and (b"names" in content or b"nc:" in content)


def _load_yaml(path: Path) -> dict[str, Any]:
    try:
        # Every value stays text, or classes named `no`, `on` or `01` would change.
        config = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "").split())[:200]
        raise InputError(f"{path} is not valid YAML: {cause}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} has no `train` and no `names`. Give a YOLO data.yaml.")
    return config


def _class_names(config: dict[str, Any], path: Path) -> list[str]:
    names = config.get("names")
    count = str(config.get("nc", ""))
    if isinstance(names, dict):
        if {*names} != {str(number) for number in range(len(names))}:
            raise InputError(f"{path} must number its names from 0, without a gap.")
        names = [names[str(number)] for number in range(len(names))]
    elif names is None and count.isdecimal() and int(count) <= _MAX_CLASSES:
        names = [str(number) for number in range(int(count))]
    if not (isinstance(names, list) and names and all(isinstance(n, str) and n for n in names)):
        raise InputError(f"{path} does not list its classes. Add a line such as `names: [cat]`.")
    if count and count != str(len(names)):
        raise InputError(f"{path} has nc: {count}, but {len(names)} names. Correct one of them.")
    names = [as_label(name.strip()) for name in names]
    if len({*names}) < len(names):
        twice = sorted({name for name in names if names.count(name) > 1})
        raise InputError(f"{path} has two classes named {listed(twice)}. Rename one.")
    return list(names)


def _list_photos(entry: str, split: Split, config: dict[str, Any], path: Path) -> list[Path]:
    """List the photos of `entry`, which is a folder or a text file of paths."""
    given = _portable(entry)
    bases = [path.parent / _portable(str(config.get("path", ""))), path.parent]
    # Roboflow writes ../train/images for a folder that is beside the file.
    beside = path.parent / Path(*(part for part in given.parts if part != ".."))
    places = [bases[0] / given, beside, bases[1] / given]
    place = _first_existing([*places["path" not in config :], *_moved(places[0], path.parent)])
    if not place.exists():
        problem = f"{path} names {entry}, and {place} does not exist."
        # Exports name a test folder whether or not they have one.
        if split != "test" or _has_test_folder(path.parent):
            raise InputError(f"{problem} Correct that line, or its `path`.")
        logger.warning(f"{problem} Going on without that test split.")
        return []
    if place.is_dir():
        return [photo for photo in walk_files(place) if is_photo(photo)]
    lines = [_portable(line.strip()) for line in read_text(place).splitlines() if line.strip()]
    # CVAT starts each line with a folder that its archive does not have.
    photos = []
    for line in lines:
        forms = line, Path(*line.parts[1:])
        candidates = [base / form for form in forms for base in (place.parent, *bases)]
        photos.append(_first_existing([*candidates, *_moved(line, path.parent)]))
    if split != "train" and photos and not any(map(os.path.isfile, photos)):
        raise InputError(
            f"No photo that {place} lists exists; the first would be {photos[0]}. Give each "
            "photo's path, with its suffix, as seen from that list."
        )
    return photos


def _moved(elsewhere: Path, folder: Path) -> list[Path]:
    """List where a path on its author's machine may be now, keeping as much of its end as fits."""
    parts = [part for part in elsewhere.parts[1:] if part != ".."]
    ends = (parts[start:] for start in range(len(parts)))
    # The images of another split must never stand in for those of one that is missing.
    named = [part for part in parts[-2:] if split_named(Path(part).stem)]
    return [folder.joinpath(*end) for end in ends if {*named} <= {*end}]


def _has_test_folder(root: Path) -> bool:
    folders = [below for folder in subfolders(root) for below in (folder, *subfolders(folder))]
    tests = [folder for folder in folders if parse_name(folder.name).split == "test"]
    return any(is_photo(path) for folder in tests for path in walk_files(folder))


def _portable(text: str) -> Path:
    return Path(PureWindowsPath(text).as_posix()).expanduser()


def _first_existing(paths: Sequence[Path]) -> Path:
    return Path(os.path.normpath(next(filter(os.path.exists, paths), paths[0])))


def labels_file(photo: Path) -> Path:
    """Look in the `labels` folder that mirrors the last `images` folder, or else beside it."""
    parts = list(photo.absolute().parts[::-1])
    beside = photo.with_suffix(".txt")
    place = next((n for n, part in enumerate(parts) if n and part in _LABEL_FOLDERS), None)
    if place is None:
        return beside
    parts[place] = _LABEL_FOLDERS[parts[place]]
    mirrored = Path(*parts[::-1]).with_suffix(".txt")
    return mirrored if mirrored.is_file() else beside


def _add_photos(
    photos: list[Path], split: Split | None, annotations: Annotations, *, has_keypoints: bool
) -> None:
    files = {photo: labels_file(photo) for photo in photos}
    is_labelled = any(labels.is_file() for labels in files.values())
    for photo, labels in files.items():
        try:
            if not photo.exists():
                raise UnusableLabelsError("missing_photos", "it is listed, and does not exist")
            if not is_labelled:
                raise UnusableLabelsError(
                    "bad_labels",
                    "no photo near it has a .txt of labels, beside it or under `labels`",
                )
            if not labels.is_file():
                annotations.faults.append(("missing_labels", photo, f"there is no {labels.name}"))
                boxes = []
            else:
                boxes = _read_labels(labels, annotations.classes, has_keypoints=has_keypoints)
        except UnusableLabelsError as error:
            annotations.faults.append((error.kind, photo, str(error)))
        except InputError as error:
            annotations.faults.append(("bad_labels", photo, str(error).rstrip(".")))
        else:
            annotations.photos.append(AnnotatedPhoto(photo, split, boxes))


def _read_labels(file: Path, classes: Sequence[str], *, has_keypoints: bool) -> list[Box]:
    boxes = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if words := line.split():
            box_words = words[:5] if has_keypoints else words
            boxes.append(_box(box_words, f"in {file.name}, line {number}", classes))
    return boxes


def _box(words: list[str], where: str, classes: Sequence[str]) -> Box:
    """Parse a class index followed by a centre and a size, or by a polygon's corners."""
    class_index, *values = parse_numbers(words, where)
    if len(values) < 4 or len(values) % 2:
        raise UnusableLabelsError("bad_labels", f"{where} is not a class and four numbers")
    if not (class_index.is_integer() and 0 <= class_index < len(classes)):
        raise UnusableLabelsError(
            "unknown_classes",
            f"{where} has class {class_index:g}, and the last is {len(classes) - 1}",
        )
    if max(values) > 2:
        raise UnusableLabelsError("bad_labels", f"{where} is in pixels, not fractions of the photo")
    xs = values[::2]
    ys = values[1::2]
    if len(values) > 4:
        return Box(classes[int(class_index)], (min(xs), min(ys), max(xs), max(ys)))
    x, y, width, height = values
    return Box(
        classes[int(class_index)], (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    )
