"""Class names for files that edgecnn did not write, and their match with the data's."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from edgecnn.bench.subjects import Subject
from edgecnn.data.photos import Dataset
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.foreign import class_count, describe
from edgecnn.text import counted, listed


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


def card_for_scoring(
    subject: Subject,
    dataset: Dataset,
    labels: Sequence[str] | None,
    pixel_range: tuple[float, float] | None,
) -> ModelCard:
    """Classes are matched by name. Without `labels`, a file's order is taken to be the data's."""
    count = len(own.labels) if (own := subject.model.card) else class_count(subject.model)
    if count != len(dataset.classes):
        raise InputError(
            f"{subject.path} has {counted(count, 'class')}, but {dataset.root} has "
            f"{len(dataset.classes)}. Score it on data with the same classes."
        )
    card = describe(subject.model, dataset.classes if labels is None else labels, pixel_range)
    if unknown := sorted({*dataset.classes} - {*card.labels}):
        raise InputError(
            f"{dataset.root} has {listed(unknown)}, and {subject.path} has "
            f"{listed(sorted({*card.labels} - {*dataset.classes})) or 'a repeated name'} instead. "
            "The names must match."
        )
    return card
