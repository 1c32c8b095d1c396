"""Match a model's classes with those of the data that it is scored on."""

from collections.abc import Sequence

from edgecnn.bench.subjects import Subject
from edgecnn.data.photos import Dataset
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.foreign import class_count, describe
from edgecnn.text import counted, listed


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
