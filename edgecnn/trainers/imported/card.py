"""Work out the model card of an imported model, from its file, the options and the photos."""

from dataclasses import replace
from pathlib import Path

from edgecnn.data.photos import Dataset
from edgecnn.data.readers.label_files import read_labels_file
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import TfliteModel
from edgecnn.runtime.text import counted, listed


def output_classes(
    model_file: Path, tflite: TfliteModel | None, labels_file: Path | None, dataset: Dataset
) -> tuple[str, ...]:
    """Name the model's outputs, from `labels_file`, else the model file, else the data's order."""
    embedded = (tflite.card or tflite.metadata).labels if tflite else None
    if labels_file:
        classes = tuple(read_labels_file(labels_file))
    elif embedded is not None:
        classes = embedded
    else:
        return dataset.classes
    if sorted(classes) != sorted(dataset.classes):
        mismatched = sorted({*classes} ^ {*dataset.classes}) or list(classes)
        labels_would_help = not (labels_file or (tflite and tflite.card))
        remedy = ", or name its outputs with --labels" if labels_would_help else ""
        raise InputError(
            f"{labels_file or model_file} must name each class in {dataset.root} once. "
            f"Check {listed(mismatched)}{remedy}."
        )
    return classes


def check_class_count(model_file: Path, count: int, dataset: Dataset) -> None:
    """Refuse a model whose number of outputs is not the data's number of classes."""
    if count != len(dataset.classes):
        raise InputError(
            f"{model_file} has {counted(count, 'class')}, but {dataset.root} has "
            f"{len(dataset.classes)}. Give the data that it was trained for."
        )


def with_input_size(card: ModelCard, height: int, width: int) -> ModelCard:
    """Return the card, with the input size that the model itself has."""
    return replace(card, preprocessing=replace(card.preprocessing, width=width, height=height))
