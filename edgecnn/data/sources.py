"""Turn what the user typed as DATA into a folder."""

import tempfile
from pathlib import Path

from PIL import Image

from edgecnn.data.cache import cache_folder
from edgecnn.extras import require_training
from edgecnn.runtime.errors import InputError
from edgecnn.storage import writing
from edgecnn.text import printable

DIGITS = "digits"


def locate(data: str | Path) -> Path:
    """A folder of the given name wins over a built-in data set."""
    path = Path(data).expanduser()
    if path.is_dir():
        return path
    if str(data) == DIGITS:
        return _digits_folder()
    problem = "is not a folder" if path.exists() else "does not exist"
    raise InputError(
        f"{path} {problem}. Give a folder with one subfolder of photos for each class, "
        f"or the built-in {DIGITS!r}."
    )


def remembered(data: str | Path) -> str:
    """What a run stores to find the data again from any working directory."""
    path = Path(data).expanduser()
    return printable(str(path.resolve() if path.is_dir() else data))


def _digits_folder() -> Path:
    """scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak, UCI) as class folders."""
    folder = cache_folder() / "datasets" / DIGITS
    if folder.is_dir():
        return folder
    require_training(f"The built-in {DIGITS!r} data set")
    from sklearn.datasets import load_digits

    digits = load_digits()
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            staged = Path(scratch, DIGITS)
            for number, (ink, label) in enumerate(zip(digits.images, digits.target, strict=True)):
                # BMP is uncompressed, so the bytes, and with them the split, never vary.
                path = staged / str(label) / f"{number:04}.bmp"
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray((ink * 255 / 16).round().astype("uint8")).save(path)
            if not folder.is_dir():
                staged.rename(folder)
    return folder
