"""What sampling does to accuracy and to small marks. Writes docs/results.md's tables.

    python -m firmware_bench.sampling RUN PHOTOS MASKS

RUN has been exported to int8. PHOTOS has class folders of photos that it has not seen, some of them
large. MASKS has images in which defects are white.
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.decoding import open_image, read_picture
from edgecnn.runtime.preprocessing import Pixels, preprocess
from firmware_bench.frame import BLOCK_SAMPLES, with_block_samples
from quantize.tables import markdown, publish

_FRAME = (1920, 1080)
_LARGE_SIDE = 384
_NOISE_LEVELS = 5
_LAYERS = 6
# At 24 px, this has the blocks that a 1080p frame has at 96 px.
_CANVAS = (270, 480, 3)
_PLACES = 200


def read(path: Path) -> Pixels:
    return np.asarray(read_picture(path, None))


def is_large(path: Path) -> bool:
    with open_image(path) as image:
        return min(image.size) >= _LARGE_SIDE


def fine_detail(large: list[Path], rng: np.random.Generator) -> NDArray[np.int16]:
    """Return what is finer than 10 px in a 1080p mosaic of photos at their own scale."""
    tiles = [read(large[index])[:360, :_LARGE_SIDE] for index in rng.choice(len(large), 15)]
    mosaic = np.vstack([np.hstack(tiles[row::3]) for row in range(3)])
    coarse = cv2.resize(cv2.resize(mosaic, (192, 108), interpolation=cv2.INTER_AREA), _FRAME)
    return np.subtract(mosaic, coarse, dtype=np.int16)


def enlarged(photos: list[Path], layers: list[NDArray[np.int16]]) -> Iterator[Pixels]:
    """Enlarge each photo to 1080p, and add one of the layers to it."""
    for number, path in enumerate(photos):
        frame = cv2.resize(read(path), _FRAME)
        yield np.asarray(cv2.add(frame, layers[number % len(layers)], dtype=cv2.CV_8U), np.uint8)


def accuracy_rows(
    name: str, run: Path, photos: list[Path], frames: Iterable[Pixels]
) -> Iterator[list[str]]:
    """Yield each file's accuracy from every pixel, and its changes with their 95% margins."""
    files = {"float": run / FLOAT_FILE, "int8": run / INT8_FILE}
    models = [
        with_block_samples(file, samples)
        for file in files.values()
        for samples in BLOCK_SAMPLES.values()
    ]
    is_right = [
        [model.predict(frame).label == path.parent.name for model in models]
        for path, frame in zip(photos, frames, strict=True)
    ]
    points = 100 * np.transpose(is_right).reshape(len(files), len(BLOCK_SAMPLES), -1)
    for precision, (whole, *sampled) in zip(files, points, strict=True):
        changes = [
            f"{change.mean():+.1f} ± {1.96 * change.std() / len(change) ** 0.5:.1f}"
            for change in sampled - whole
        ]
        yield [f"{len(photos):,} {name}", precision, f"{whole.mean():.1f}%", *changes]


def accuracy_table(run: Path, folder: Path, rng: np.random.Generator) -> str:
    photos = sorted(folder.glob("*/*"))
    large = [path for path in photos if is_large(path)]
    noise = [rng.normal(0, _NOISE_LEVELS, (*_FRAME[::-1], 3)).round().astype(np.int16)]
    detail = [fine_detail(large, rng) for _ in range(_LAYERS)]
    rows = [
        *accuracy_rows("large photos, as they are", run, large, map(read, large)),
        *accuracy_rows("at 1080p, with noise", run, photos, enlarged(photos, noise)),
        *accuracy_rows("at 1080p, with fine detail", run, photos, enlarged(photos, detail)),
    ]
    return markdown(["Frames", "File", *BLOCK_SAMPLES], rows)


def marks_row(name: str, marks: list[NDArray[np.bool_]], rng: np.random.Generator) -> list[str]:
    """Put each mark at a random place, and count how often it keeps half of its contrast."""
    peaks = []
    for mark in marks:
        frame = np.zeros(_CANVAS, np.uint8)
        height, width = mark.shape
        top, left = rng.integers(_CANVAS[0] - height + 1), rng.integers(_CANVAS[1] - width + 1)
        frame[top : top + height, left : left + width][mark] = 255
        rules = (
            Preprocessing(24, 24, block_means=True, block_samples=samples)
            for samples in BLOCK_SAMPLES.values()
        )
        peaks.append([preprocess(frame, rule).max() for rule in rules])
    whole, *sampled = np.transpose(peaks)
    return [name, *(f"{np.mean((peak > 0) & (peak >= whole / 2)):.0%}" for peak in sampled)]


def defect(path: Path) -> NDArray[np.bool_]:
    """Return the part of a mask that holds the defect, cut to fit the canvas."""
    mask = read(path)[..., 0] > 127
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return mask[top : top + min(height, _CANVAS[0]), left : left + min(width, _CANVAS[1])]


def marks_table(folder: Path, rng: np.random.Generator) -> str:
    shapes = {
        **{f"Vertical line, {n} px": np.ones((100, n), bool) for n in (1, 2)},
        **{f"Horizontal line, {n} px": np.ones((n, 100), bool) for n in (1, 2, 3)},
        "Diagonal line, 1 px": np.eye(100, dtype=bool),
        **{f"Spot, {n}×{n} px": np.ones((n, n), bool) for n in (3, 5, 8)},
    }
    rows = [marks_row(name, [shape] * _PLACES, rng) for name, shape in shapes.items()]
    defects = [mask for mask in map(defect, sorted(folder.rglob("*.png"))) if mask.any()]
    rows.append(marks_row(f"{len(defects)} real defects", defects, rng))
    return markdown(["Mark", *list(BLOCK_SAMPLES)[1:]], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "photos", "masks"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    publish("sampling-marks", marks_table(arguments.masks, rng))
    publish("sampling-accuracy", accuracy_table(arguments.run, arguments.photos, rng))


if __name__ == "__main__":
    main()
