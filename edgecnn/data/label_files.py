"""A file of class names, for a model that does not carry its own."""

import unicodedata
from pathlib import Path

from edgecnn.runtime.errors import InputError


def read_labels_file(path: Path) -> list[str]:
    """One name on each line, in the order of the model's outputs. Lines may be numbered from 0."""
    try:
        text = unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the labels in {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    names = [line.strip() for line in text.splitlines() if line.strip()]
    parts = [name.split(maxsplit=1) for name in names]
    if all(len(words) == 2 and words[0] == str(number) for number, words in enumerate(parts)):
        return [words[1] for words in parts]
    return names
