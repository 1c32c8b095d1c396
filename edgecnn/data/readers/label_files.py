"""A file of class names, for a model that does not carry its own."""

from pathlib import Path

from edgecnn.runtime.metadata import parse_labels
from edgecnn.text_files import read_text


def read_labels_file(path: Path) -> list[str]:
    """Read one name a line, in the order of the model's outputs. Lines may be numbered from 0."""
    return parse_labels(read_text(path))
