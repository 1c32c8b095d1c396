"""Match a model's classes with those of the data that it is scored on."""

from collections.abc import Sequence

from edgecnn.data.photos import Dataset
from edgecnn.runs.model_files import ModelFile
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import counted, listed
from edgecnn.runtime.third_party import class_count, metadata_pixel_range, resolve_card


def describes_itself(file: ModelFile, dataset: Dataset) -> bool:
    """Tell whether the file can be scored on these photos without --labels or --pixel-range."""
    model = file.model
    has_these_classes = sorted(model.metadata.labels or ()) == sorted(dataset.classes)
    return bool(model.card or (has_these_classes and metadata_pixel_range(model)))


def card_for_scoring(
    file: ModelFile,
    dataset: Dataset,
    labels: Sequence[str] | None,
    pixel_range: tuple[float, float] | None,
    beside: Sequence[ModelFile] = (),
) -> ModelCard:
    """Return the card to score a file with, or raise `InputError` if its classes do not fit.

    Classes are matched by name, and a file that names none is taken to have the data's order.
    `labels` and `pixel_range` may be meant for the files `beside` this one. If one of those needs
    them, and this file's metadata gives them, the metadata is used.
    """
    model = file.model
    others = [other.model for other in beside if not other.model.card]
    if model.metadata.labels and not all(other.metadata.labels for other in others):
        labels = None
    if metadata_pixel_range(model) and not all(map(metadata_pixel_range, others)):
        pixel_range = None
    if labels is None and model.metadata.labels is None:
        labels = dataset.classes
    count = len(model.card.labels) if model.card else class_count(model)
    if count != len(dataset.classes):
        raise InputError(
            f"{file.path} has {counted(count, 'class')}, but {dataset.root} has "
            f"{len(dataset.classes)}. Score it on data with the same classes."
        )
    card = resolve_card(model, labels, pixel_range)
    if unknown := sorted({*dataset.classes} - {*card.labels}):
        raise InputError(
            f"{dataset.root} has {listed(unknown)}, and {file.path} has "
            f"{listed(sorted({*card.labels} - {*dataset.classes})) or 'a repeated name'} instead. "
            f"The names must match{'' if model.card else '; --labels can rename its classes'}."
        )
    return card
