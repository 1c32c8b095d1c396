"""A file of class names, for a model that does not carry its own."""

from pathlib import Path

from edgecnn.runtime.errors import InputError, reading
from edgecnn.runtime.metadata import parse_labels


def read_labels_file(path: Path) -> list[str]:
    """Read one name a line, in the order of the model's outputs. Lines may be numbered from 0."""
    try:
        with reading(path):
            return parse_labels(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
