"""How often an edited copy of a photo goes unnoticed. Writes its table in docs/results.md.

    python -m train.duplicates_benchmark PHOTOS... --work FOLDER

Each PHOTOS is a folder of class folders. Some of its photos get one edited copy each, and the
search runs among all of its photos. A near-duplicate that is missed can leak across splits.
"""

import argparse
import os
import random
import shutil
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from edgecnn.data.readers.formats import read_classes
from edgecnn.data.scan import Scan
from quantize.tables import markdown, publish

_COPIES_OF_EACH_KIND = 100


def cropped(
    photo: Image.Image, left: float, top: float, right: float, bottom: float
) -> Image.Image:
    width, height = photo.size
    return photo.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


def watermarked(photo: Image.Image) -> Image.Image:
    place = 0.1 * photo.width, 0.45 * photo.height
    ImageDraw.Draw(photo).text(place, "stockphoto", "white", font_size=photo.width // 8)
    return photo


def captioned(photo: Image.Image) -> Image.Image:
    top = 0.85 * photo.height
    draw = ImageDraw.Draw(photo)
    draw.rectangle((0, top, *photo.size), "black")
    draw.text((4, top), "Camera 2, 14:05", "white", font_size=photo.height / 10)
    return photo


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "Halved in size": lambda photo: photo.reduce(2),
    "Mirrored": ImageOps.mirror,
    "Turned by 90°": lambda photo: photo.rotate(90, expand=True),
    "Turned by 14°": lambda photo: photo.rotate(14, Image.Resampling.BILINEAR),
    "Cropped by 10% a side": lambda photo: cropped(photo, 0.1, 0.1, 0.1, 0.1),
    "Cropped by 20% on two sides": lambda photo: cropped(photo, 0.2, 0.2, 0, 0),
    "Watermarked": watermarked,
    "Captioned on a bar": captioned,
    "Made grey and darker": lambda photo: ImageEnhance.Brightness(photo.convert("L")).enhance(0.6),
    "Cropped, mirrored and watermarked": lambda photo: watermarked(
        ImageOps.mirror(cropped(photo, 0.1, 0.1, 0.1, 0.1))
    ),
}


def missed_shares(photos: Path, folder: Path) -> list[str]:
    """One cell for each edit."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(photos, folder, copy_function=shutil.copyfile)
    paths = sorted(folder.glob("*/*"))
    originals = random.Random(0).sample(paths, _COPIES_OF_EACH_KIND * len(EDITS))
    pairs = []
    for original, edit in zip(originals, [*EDITS.values()] * _COPIES_OF_EACH_KIND, strict=True):
        copy = original.with_name(f"{original.stem}-edited.jpg")
        with Image.open(original) as photo:
            edit(photo.convert("RGB")).save(copy)
        pairs.append((original, copy))

    copies = Scan.of(read_classes(folder)).duplicates
    set_of = {photo.path: number for number, files in enumerate(copies) for photo in files}
    missed = [
        copy not in set_of or set_of.get(original) != set_of[copy] for original, copy in pairs
    ]
    return [f"{sum(missed[n :: len(EDITS)]) / _COPIES_OF_EACH_KIND:.0%}" for n in range(len(EDITS))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--work", required=True, type=Path)
    arguments = parser.parse_args()
    os.environ["XDG_CACHE_HOME"] = str(arguments.work / "cache")
    columns = [missed_shares(photos, arguments.work / photos.name) for photos in arguments.photos]
    header = ["Edit", *(photos.name for photos in arguments.photos)]
    rows = [list(row) for row in zip(EDITS, *columns, strict=True)]
    publish("duplicates", markdown(header, rows))


if __name__ == "__main__":
    main()
