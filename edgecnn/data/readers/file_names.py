"""Read classes from the names of the files, as in cat.0.jpg, where there are no class folders."""

import re
from collections import Counter
from pathlib import Path

from edgecnn.data.classes import MIN_PHOTOS_PER_CLASS
from edgecnn.data.hashing import ListedFile, identify
from edgecnn.data.photos import Dataset, as_label
from edgecnn.data.readers.annotations.layout import has_class_folders, is_photo
from edgecnn.data.readers.listing import walk_files
from edgecnn.data.readers.user_splits.finding import with_user_split
from edgecnn.data.readers.user_splits.names import is_filler, split_named

# The class is what comes before a dot, or before a number at the end.
_PATTERNS = (re.compile(r"([^.]*[^\W\d_])\..+"), re.compile(r"(\D*[^\W\d_])[ _-]*\(?\d[\d_ -]*\)?"))
# Cameras and programs name files so, whatever they show.
_NOT_CLASSES = re.compile(
    r"(dsc|dscf|dscn|dji|gopr|pxl|mvimg|imag|pict|sam|p|vid|frame|screenshot|snapshot|capture|scan"
    r"|download|untitled|whatsapp image|win|.*_(jpe?g|png))",
    re.IGNORECASE,
)


def read(root: Path) -> Dataset | None:
    """Return None unless the names give two classes or more, with several photos each."""
    if has_class_folders(root):
        return None
    labels = {path: _class_in(path.stem) for path in walk_files(root) if is_photo(path)}
    counts = Counter(filter(None, labels.values()))
    if sum(count >= MIN_PHOTOS_PER_CLASS for count in counts.values()) < 2:
        return None
    files = [ListedFile(path, label, None) for path, label in labels.items() if label]
    unnamed = [(path, "its name gives no class") for path, label in labels.items() if not label]
    return identify(root, counts, with_user_split(files, root), {}).without_files(unnamed)


def _class_in(stem: str) -> str | None:
    label = next((match[1] for pattern in _PATTERNS if (match := pattern.fullmatch(stem))), "")
    if is_filler(label.lower()) or split_named(label) or _NOT_CLASSES.fullmatch(label):
        return None
    return as_label(label) or None
