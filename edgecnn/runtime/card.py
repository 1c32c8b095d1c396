"""The model card: what a .tflite says about itself, as JSON in a zip appended to the file."""

from __future__ import annotations

import io
import json
import zipfile
from dataclasses import asdict, dataclass, field
from typing import Any, Tuple, Union

from edgecnn.runtime.errors import InputError

CARD_FORMAT = 5
CARD_NAME = "edgecnn.json"
LABELS_NAME = "labels.txt"  # for the programs that read TFLite's standard metadata
UNFAMILIAR_LABEL_NAME = "unfamiliar.txt"  # the same, for a classifier's second output
CLASSIFICATION = "classification"
DETECTION = "detection"
# How a detector codes a box: as distances from its cell to the four edges, which is YOLO's way, or
# as a centre and a logarithmic size.
EDGES = "edges"
CENTRE_SIZE = "centre_size"
_MAX_BLOCK_SAMPLES = 16  # so that a block's sum fits in 16 bits

PixelRange = Tuple[float, float]  # the input values that stand for black and for white
RAW_PIXELS: PixelRange = (0, 255)
# Someone else's model may have a black and a white for each of red, green and blue.
InputRange = Union[PixelRange, Tuple[Tuple[float, ...], Tuple[float, ...]]]


@dataclass(frozen=True)
class Preprocessing:
    """How a photo becomes the model's input. `edgecnn.runtime.preprocessing` applies it."""

    width: int
    height: int
    resize: str = "stretch"
    # Left, top, right and bottom, as fractions of the upright photo.
    roi: tuple[float, float, float, float] | None = None
    # Models from edgecnn 0.1 were trained without these two.
    colour_managed: bool = False  # a file's ICC profile is applied
    block_means: bool = False  # a picture of twice the size or more is shrunk by averaging blocks
    # How many of a 16-bit file's bits its camera uses. With None, each file's values decide.
    # Models from before edgecnn 0.5 were trained with all 16.
    bit_depth: int | None = 16
    # A large block's mean is taken from this many rows, and this many pixels in each, so that the
    # cost does not grow with the frame's area. With None, as before edgecnn 0.5, it takes them all.
    block_samples: int | None = None

    def __post_init__(self) -> None:
        if self.block_samples not in (None, *range(1, _MAX_BLOCK_SAMPLES + 1)):
            raise ValueError(f"block_samples must be from 1 to {_MAX_BLOCK_SAMPLES}")


@dataclass(frozen=True)
class AbstainRule:
    """When a model abstains, which marks its answer as unsure."""

    threshold: float = 0.0  # below this score
    blank: bool = False  # for a picture of one grey, as from a covered or dead camera


@dataclass(frozen=True)
class ModelCard:
    """All that is needed to use a model file: its classes, its input and its threshold."""

    labels: tuple[str, ...]
    preprocessing: Preprocessing
    pixel_range: InputRange = RAW_PIXELS
    task: str = CLASSIFICATION
    provenance: dict[str, Any] = field(default_factory=dict)
    unsure: AbstainRule = AbstainRule()
    strides: tuple[int, ...] = ()  # of a detector's grids, in the order of its outputs' rows
    box_coding: str = EDGES
    # The operating point. The offsets are in the file's graph already.
    target_recall: dict[str, float] = field(default_factory=dict)
    logit_offsets: tuple[float, ...] = ()


def card_text(card: ModelCard) -> str:
    """Return the card as JSON."""
    document = {"format": _oldest_format(card), **asdict(card)}
    # Older runtimes ignore a key that they do not know, unless it is in the preprocessing.
    document["bit_depth"] = document["preprocessing"].pop("bit_depth")
    if card.preprocessing.block_samples is None:
        del document["preprocessing"]["block_samples"]
    if card.box_coding == EDGES:
        del document["box_coding"]
    if not card.target_recall:
        del document["target_recall"], document["logit_offsets"]
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def _oldest_format(card: ModelCard) -> int:
    """Return the oldest format that holds this card, so that an older runtime can run it."""
    if card.preprocessing.block_samples is not None or card.box_coding != EDGES:
        return CARD_FORMAT
    if card.preprocessing.bit_depth not in (None, 16) or isinstance(card.pixel_range[0], tuple):
        return 4
    return 3 if card.strides else 2


def attach_card(flatbuffer: bytes, card: ModelCard) -> bytes:
    """Return a .tflite file's bytes with the card and a list of labels appended, as a zip."""
    lines = "".join(f"{' '.join(label.splitlines())}\n" for label in card.labels)
    stream = io.BytesIO(flatbuffer)
    with zipfile.ZipFile(stream, "a") as archive:
        # A bare ZipInfo is stored and undated, so equal models give equal bytes.
        archive.writestr(zipfile.ZipInfo(CARD_NAME), card_text(card))
        if LABELS_NAME not in archive.namelist():
            archive.writestr(zipfile.ZipInfo(LABELS_NAME), lines)
            if UNFAMILIAR_LABEL_NAME.encode() in flatbuffer:  # its metadata names that file
                archive.writestr(zipfile.ZipInfo(UNFAMILIAR_LABEL_NAME), "unfamiliar\n")
    return stream.getvalue()


def read_card(content: bytes, name: str) -> ModelCard | None:
    """Read the card in a model file's bytes. Return None if edgecnn did not write the file."""
    if CARD_NAME.encode() not in content:
        return None
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return card_from_text(archive.read(CARD_NAME), name)
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{name} is truncated or damaged. Copy or export it again.") from error


def card_from_text(text: str | bytes, name: str) -> ModelCard:
    """Read a card from its JSON. `name` is the file that it came from."""
    document = json.loads(text)
    if document["format"] > CARD_FORMAT:
        raise InputError(f"{name} was written by a newer edgecnn. Upgrade edgecnn to use it.")
    preprocessing = {**document["preprocessing"], "bit_depth": document.get("bit_depth", 16)}
    if preprocessing["roi"]:
        preprocessing["roi"] = tuple(preprocessing["roi"])
    black, white = document["pixel_range"]
    return ModelCard(
        labels=tuple(document["labels"]),
        preprocessing=Preprocessing(**preprocessing),
        pixel_range=(tuple(black), tuple(white)) if isinstance(black, list) else (black, white),
        task=document["task"],
        provenance=document["provenance"],
        unsure=AbstainRule(**document.get("unsure", {})),
        strides=tuple(document.get("strides", ())),
        box_coding=document.get("box_coding", EDGES),
        target_recall=dict(document.get("target_recall", {})),
        logit_offsets=tuple(document.get("logit_offsets", ())),
    )
