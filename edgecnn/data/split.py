"""Give each photo a side from its content hash alone, so that no other photo can move it."""

import logging
from collections import Counter, defaultdict
from dataclasses import replace

from edgecnn.data.photos import SPLITS, Dataset, Photo, Split
from edgecnn.runtime.errors import InputError
from edgecnn.text import counted, listed

logger = logging.getLogger(__name__)

MIN_PHOTOS_PER_CLASS = 5


def side_of(sha256: str, val_fraction: float, test_fraction: float) -> Split:
    # Test and validation grow from opposite ends, so changing one share leaves the other alone.
    position = int(sha256[:8], 16) / 2**32
    if position < test_fraction:
        return "test"
    return "val" if position >= 1 - val_fraction else "train"


def split_dataset(dataset: Dataset, val_fraction: float, test_fraction: float) -> Dataset:
    """Fill in the sides that the user's folders do not give, and refuse what cannot be trained."""
    check_classes(dataset)
    given = {photo.split for photo in dataset.photos}
    val_fraction = 0 if "val" in given else val_fraction
    test_fraction = 0 if "test" in given else test_fraction
    photos = [
        photo
        if photo.split in ("val", "test")
        else replace(photo, split=side_of(photo.sha256, val_fraction, test_fraction))
        for photo in dataset.photos
    ]
    result = replace(dataset, photos=tuple(_without_leaks(photos)))
    _check_sides(result)
    _warn_of_conflicting_labels(result)
    return result


def check_classes(dataset: Dataset) -> None:
    if len(dataset.classes) < 2:
        raise InputError(
            f"{dataset.root} has only one class, {listed(dataset.classes)}. A classifier needs "
            "at least two: add a folder of other photos, or give the folder that holds the classes."
        )
    to_split = {(p.label, p.sha256) for p in dataset.photos if p.split in (None, "train")}
    if dataset.photos and not to_split:
        raise InputError(f"{dataset.root} has no training photos. Add a `train` folder.")
    counts = Counter(label for label, _ in to_split)
    if small := [name for name in dataset.classes if counts[name] < MIN_PHOTOS_PER_CLASS]:
        more = f" (so are {listed(small[1:])})" if small[1:] else ""
        raise InputError(
            f"Class {small[0]!r} is too small to split, with "
            f"{counted(counts[small[0]], 'different readable photo')} to train from{more}. "
            f"Give each class at least {MIN_PHOTOS_PER_CLASS}, or remove its folder."
        )


def _without_leaks(photos: list[Photo]) -> list[Photo]:
    """Where copies cross the user's own splits, keep those on the most held-out side."""
    side = {p.sha256: split for split in SPLITS for p in photos if p.split == split}
    if leaks := [str(photo.path) for photo in photos if photo.split != side[photo.sha256]]:
        logger.warning(
            f"Leaving out {counted(len(leaks), 'photo')} with an exact copy in a held-out split: "
            f"{listed(leaks)}."
        )
    return [photo for photo in photos if photo.split == side[photo.sha256]]


def _check_sides(dataset: Dataset) -> None:
    words = {"train": "training", "val": "validation", "test": "test"}
    absent = {
        words[split]: sorted({*dataset.classes} - {photo.label for photo in dataset.side(split)})
        for split in SPLITS
    }
    for word, names in absent.items():
        if len(names) == len(dataset.classes) or (names and word == "training"):
            raise InputError(
                f"Too few photos to split: {listed(names)} got no {word} photo. Add more photos; "
                "20 or more for each class is a good start."
            )
    for word, names in absent.items():
        if names:
            logger.warning(f"No {word} photo shows {listed(names)}. Add photos to measure them.")


def _warn_of_conflicting_labels(dataset: Dataset) -> None:
    copies = defaultdict(list)
    for photo in dataset.photos:
        copies[photo.sha256].append(photo)
    for same in copies.values():
        if len({photo.label for photo in same}) > 1:
            names = [photo.path.relative_to(dataset.root).as_posix() for photo in same]
            logger.warning(f"One photo is filed under different classes: {listed(names)}.")
