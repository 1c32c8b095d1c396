"""Read the labels and the normalisation in a file's standard TFLite metadata.

A board has no FlatBuffers library, so the few tables that lead to them are followed here. Each
number is a field's place in TFLite's schema.fbs or metadata_schema.fbs.
"""

from __future__ import annotations

import io
import math
import struct
import unicodedata
import zipfile
import zlib
from dataclasses import dataclass

from edgecnn.runtime.card import InputRange

METADATA_NAME = "TFLITE_METADATA"

MODEL_BUFFERS = 4
MODEL_METADATA = 6
ENTRY_NAME = 0
ENTRY_BUFFER = 1
BUFFER_DATA = 0
BUFFER_OFFSET = 1
BUFFER_SIZE = 2
SUBGRAPHS = 3
SUBGRAPH_INPUTS = 2
SUBGRAPH_OUTPUTS = 3
TENSOR_PROCESS_UNITS = 4
TENSOR_FILES = 6
UNIT_KIND = 0
UNIT_OPTIONS = 1
MEAN = 0
STD = 1
FILE_NAME = 0
FILE_KIND = 2

NORMALIZATION = 1  # a kind of process unit
AXIS_LABELS = 2  # a kind of associated file


@dataclass(frozen=True)
class Metadata:
    """What a file's metadata says. None stands for what it does not say."""

    labels: tuple[str, ...] | None = None  # empty if it has labels that cannot be read
    pixel_range: InputRange | None = None


def read_metadata(content: bytes) -> Metadata:
    """Read the labels of the first output, and the pixel range of the first input.

    Damaged metadata does not stop a model from loading.
    """
    try:
        buffer = _metadata_buffer(content)
        if buffer is None:
            return Metadata()
        subgraphs = _Table.root(buffer).tables(SUBGRAPHS)[:1]
        inputs = [tensor for graph in subgraphs for tensor in graph.tables(SUBGRAPH_INPUTS)]
        outputs = [tensor for graph in subgraphs for tensor in graph.tables(SUBGRAPH_OUTPUTS)]
        return Metadata(
            _labels(outputs[0], content) if outputs else None,
            _pixel_range(inputs[0]) if inputs else None,
        )
    except (struct.error, IndexError):
        return Metadata(labels=())


def parse_labels(text: str) -> list[str]:
    """Parse one name from each line, in the order of the outputs. Lines may be numbered from 0."""
    lines = unicodedata.normalize("NFC", text).splitlines()
    names = [line.strip() for line in lines if line.strip()]
    parts = [name.split(maxsplit=1) for name in names]
    if all(len(words) == 2 and words[0] == str(number) for number, words in enumerate(parts)):
        return [words[1] for words in parts]
    return names


def _metadata_buffer(content: bytes) -> bytes | None:
    model = _Table.root(content)
    for entry in model.tables(MODEL_METADATA):
        if entry.raw(ENTRY_NAME) == METADATA_NAME.encode():
            buffer = model.tables(MODEL_BUFFERS)[entry.number(ENTRY_BUFFER, "I")]
            # Newer converters put a buffer's bytes after the flatbuffer.
            start = buffer.number(BUFFER_OFFSET, "Q")
            return buffer.raw(BUFFER_DATA) or content[start:][: buffer.number(BUFFER_SIZE, "Q")]
    return None


def _labels(output: _Table, content: bytes) -> tuple[str, ...] | None:
    """The first label file is the default, and any others are its translations."""
    for file in output.tables(TENSOR_FILES):
        if file.number(FILE_KIND, "b") == AXIS_LABELS:
            try:
                with zipfile.ZipFile(io.BytesIO(content)) as archive:
                    text = archive.read(file.raw(FILE_NAME).decode()).decode("utf-8-sig")
            except (zipfile.BadZipFile, zlib.error, KeyError, RuntimeError, ValueError):
                return ()
            return tuple(parse_labels(text))
    return None


def _pixel_range(image: _Table) -> InputRange | None:
    """The model takes (pixel - mean) / std, with one mean and std or one for each channel."""
    for unit in image.tables(TENSOR_PROCESS_UNITS):
        if unit.number(UNIT_KIND, "B") != NORMALIZATION:
            continue
        options = unit.table(UNIT_OPTIONS)
        means = _for_each_channel(options.floats(MEAN))
        stds = _for_each_channel(options.floats(STD))
        is_finite = all(map(math.isfinite, means + stds))
        if not (len(means) == len(stds) == 3 and is_finite and min(stds) > 0):
            return None
        black = tuple((0 - mean) / std for mean, std in zip(means, stds))
        white = tuple((255 - mean) / std for mean, std in zip(means, stds))
        channels_agree = len({*zip(black, white)}) == 1
        return (black[0], white[0]) if channels_agree else (black, white)
    return None


def _for_each_channel(values: tuple[float, ...]) -> tuple[float, ...]:
    return values * 3 if len(values) == 1 else values


@dataclass(frozen=True)
class _Table:
    """A table in a flatbuffer. A field that is absent reads as zero, or as empty."""

    content: bytes
    position: int

    @classmethod
    def root(cls, content: bytes) -> _Table:
        return cls(content, cls(content, 0)._target(0))

    def number(self, field: int, code: str) -> int:
        """Read an integer field. `code` is its type, as `struct` spells it."""
        position = self._position_of(field)
        return self._read(position, code) if position else 0

    def table(self, field: int) -> _Table:
        return _Table(self.content, self._target(self._position_of(field)))

    def tables(self, field: int) -> list[_Table]:
        start, count = self._vector(field)
        return [_Table(self.content, self._target(start + 4 * index)) for index in range(count)]

    def floats(self, field: int) -> tuple[float, ...]:
        start, count = self._vector(field)
        return struct.unpack_from(f"<{count}f", self.content, start)

    def raw(self, field: int) -> bytes:
        """Read a string, or a vector of bytes."""
        start, count = self._vector(field)
        return self.content[start : start + count]

    def _vector(self, field: int) -> tuple[int, int]:
        """Return where a vector's items start, and how many there are."""
        if not (position := self._position_of(field)):
            return 0, 0
        start = self._target(position)
        return start + 4, self._read(start, "I")

    def _position_of(self, field: int) -> int:
        """Find a field, or return 0. A vtable holds its size, the table's, then each offset."""
        vtable = self.position - self._read(self.position, "i")
        entry = 4 + 2 * field
        offset = self._read(vtable + entry, "H") if entry < self._read(vtable, "H") else 0
        return self.position + offset if offset else 0

    def _target(self, position: int) -> int:
        return position + self._read(position, "I")

    def _read(self, position: int, code: str) -> int:
        return int(struct.unpack_from(f"<{code}", self.content, position)[0])
