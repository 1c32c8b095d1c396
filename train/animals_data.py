"""Lay out Animals-10 with enough test photos to tell models apart, and with an unlabelled pool.

    python -m train.animals_data ANIMALS10 MORE --out FOLDER

ANIMALS10 has 300 photos in each class folder, with the original Italian names. MORE has further
photos, in class folders with English names. This writes FOLDER/animals, whose `train` has 255 of
each class from the first and whose `test` has 150 of each from the second, and FOLDER/animals-pool
with the rest of the second.
"""

import argparse
import shutil
from collections.abc import Iterable
from pathlib import Path

from edgecnn.data.photos import Photo
from edgecnn.data.readers.formats import read_classes

_ITALIAN = {
    "butterfly": "farfalla", "cat": "gatto", "chicken": "gallina", "cow": "mucca", "dogs": "cane",
    "elephant": "elefante", "horse": "cavallo", "sheep": "pecora", "spider": "ragno",
    "squirrel": "scoiattolo",
}  # fmt: skip
# As many as are left for training and validation when the usual 15% are held out.
_LABELLED_PER_CLASS = 255
_TEST_PER_CLASS = 150


def copy_photos(photos: Iterable[Photo], folder: Path) -> None:
    """Name each copy by its hash, which says nothing of its class."""
    folder.mkdir(parents=True, exist_ok=True)
    for photo in photos:
        shutil.copy2(photo.path, folder / f"{photo.sha256[:12]}{photo.path.suffix}")


def of_class(photos: Iterable[Photo], label: str) -> list[Photo]:
    """One of each photo of a class, in the order of their hashes, which is as good as random."""
    by_hash = {photo.sha256: photo for photo in photos if photo.label == label}
    return [by_hash[sha256] for sha256 in sorted(by_hash)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("animals10", type=Path)
    parser.add_argument("more", type=Path)
    parser.add_argument("--out", required=True, type=Path)
    arguments = parser.parse_args()
    labelled = read_classes(arguments.animals10).photos
    known = {photo.sha256 for photo in labelled}
    further = [photo for photo in read_classes(arguments.more).photos if photo.sha256 not in known]
    for english, label in _ITALIAN.items():
        training = of_class(labelled, label)[:_LABELLED_PER_CLASS]
        others = of_class(further, english)
        copy_photos(training, arguments.out / "animals" / "train" / label)
        copy_photos(others[:_TEST_PER_CLASS], arguments.out / "animals" / "test" / label)
        copy_photos(others[_TEST_PER_CLASS:], arguments.out / "animals-pool")


if __name__ == "__main__":
    main()
