"""How checking and caching photos scale. Writes its table in docs/results.md.

    python -m train.data_benchmark CIFAR10 PHOTOS --work FOLDER

CIFAR10 is its 60,000 files in class folders. PHOTOS is a folder of class folders, from which a set
ten times as large is made. Run it on an idle machine.
"""

import argparse
import os
import random
import shutil
import time
from pathlib import Path

from PIL import Image

from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.formats import read_classes
from edgecnn.settings import TrainSettings
from quantize.baselines import edgecnn
from quantize.tables import markdown, publish

_QUICK_TRAINING = "--size", 64, "--epochs", 1, "--force"


def tenfold(photos: Path, folder: Path) -> Path:
    """Each new photo is the top of one and the bottom of another: alike, and no copies."""
    rng = random.Random(0)
    for source in sorted(photos.iterdir()):
        paths = sorted(source.iterdir())
        (folder / source.name).mkdir(parents=True, exist_ok=True)
        for number in range(10 * len(paths)):
            if not (target := folder / source.name / f"{number}.jpg").exists():
                top, bottom = (Image.open(path) for path in rng.sample(paths, 2))
                top.paste(bottom.crop((0, top.height // 2, *top.size)), (0, top.height // 2))
                top.save(target)
    return folder


def audit_and_cache(data: Path, size: int, work: Path) -> tuple[float, int]:
    """The whole `audit` command, and then the decoding that `train` adds to it."""
    audit = edgecnn("audit", data, "--out", work / f"{data.name}.html")
    photos, start = read_classes(data).photos, time.monotonic()
    PixelCache(TrainSettings(size=size).preprocessing).add(photos)
    return audit.seconds + time.monotonic() - start, len(photos)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar10", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--work", required=True, type=Path)
    arguments = parser.parse_args()
    work, photos = arguments.work, arguments.photos
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(work / "cache")
    shutil.rmtree(work / "cache", ignore_errors=True)

    rows = []
    larger = tenfold(photos, work / f"{photos.name}-tenfold")
    for data, size in ((arguments.cifar10, 32), (photos, 64), (larger, 64)):
        (first, count), (second, _) = (audit_and_cache(data, size, work) for _ in range(2))
        memory = ""
        if data != arguments.cifar10:
            training = edgecnn("train", data, "--out", work / f"{data.name}-run", *_QUICK_TRAINING)
            memory = f"{training.peak_bytes / 1e9:.2f} GB"
        rows.append([data.name, f"{count:,}", f"{first:.1f} s", f"{second:.1f} s", memory])
    header = ["Data", "Photos", "Audit and cache", "The second time", "`train`'s peak memory"]
    publish("data", markdown(header, rows))


if __name__ == "__main__":
    main()
