"""Data sets that go by a name. Each is written once into the cache, as class folders."""

import contextlib
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from PIL import Image

from edgecnn.caching.files import cached_dataset
from edgecnn.extras import require_training
from edgecnn.progress import working
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.preprocessing import Pixels

DIGITS = "digits"

# Keras's loaders give numbers only. These are in the order of those numbers.
_CIFAR_CLASSES = {
    "cifar10": "airplane automobile bird cat deer dog frog horse ship truck",
    "cifar100": """
        apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus
        butterfly camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch
        crab crocodile cup dinosaur dolphin elephant flatfish forest fox girl hamster house
        kangaroo keyboard lamp lawn_mower leopard lion lizard lobster man maple_tree motorcycle
        mountain mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree
        plain plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew
        skunk skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table tank
        telephone television tiger tractor train trout tulip turtle wardrobe whale willow_tree wolf
        woman worm
    """,
}

_Pictures = Iterator[tuple[str, Pixels]]  # each with its path, less the extension


def named_folder(name: str) -> Path:
    """Return the cache's folder of a built-in data set, and fetch it if it is not there."""
    return cached_dataset(name, partial(_write_pictures, name))


def _write_pictures(name: str, folder: Path) -> None:
    require_training(f"The {name!r} data set")
    with working(f"Fetching {name}"):
        for stem, pixels in NAMED[name]():
            # BMP is uncompressed, so the bytes, and with them the split, never vary.
            path = folder / f"{stem}.bmp"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)


def _digits() -> _Pictures:
    """scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak, UCI)."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for number, (ink, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        yield f"{label}/{number:04}", (ink * 255 / 16).round().astype("uint8")


def _cifar(name: str) -> _Pictures:
    """Krizhevsky, Nair and Hinton's 60,000 images, with their official test split."""
    import keras

    try:
        with contextlib.redirect_stdout(io.StringIO()):  # its progress bar would spoil --json
            splits = getattr(keras.datasets, name).load_data()
    except Exception as error:  # Keras raises a bare Exception for a failed download
        raise MachineError(
            f"Keras could not download {name} ({str(error).rpartition(' -- ')[2][:200]}). "
            "Check the network, or give a folder that holds it."
        ) from error
    classes = _CIFAR_CLASSES[name].split()
    for split, (images, labels) in zip(("train", "test"), splits, strict=True):
        for number, (pixels, label) in enumerate(zip(images, labels.ravel(), strict=True)):
            yield f"{split}/{classes[label]}/{number:05}", pixels


NAMED: dict[str, Callable[[], _Pictures]] = {DIGITS: _digits} | {
    name: partial(_cifar, name) for name in _CIFAR_CLASSES
}
