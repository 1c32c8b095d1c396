"""What each photo looks like, in brief. Every photo is decoded for this once, and remembered."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecnn.data.database import Row, Table
from edgecnn.data.oddities import Appearance, appearance
from edgecnn.data.photos import Photo
from edgecnn.runtime.images import Pixels
from edgecnn.runtime.pictures import read_picture

FREQUENCIES = 8
HISTOGRAM_BINS = 32

_SIDE, _SMALL_SIDE = 64, 32
_BRIEF = ("width", "height", "appearance", "signature")


@dataclass(frozen=True, slots=True)
class Look:
    width: int  # as stored, before it is turned upright
    height: int
    appearance: Appearance
    # float32: the lowest frequencies of its brightness, row by row, scaled to unit length.
    signature: bytes


class Looks:
    def __init__(self) -> None:
        self._table = Table("looks-1", [*_BRIEF, "histogram", "miniature"])

    def add(self, photos: Sequence[Photo]) -> dict[str, str]:
        """Returns why each unreadable photo failed, by hash."""
        return self._table.fill(photos, "Checking", _examine)

    def of(self, hashes: Iterable[str]) -> dict[str, Look]:
        """For those that have been added, in this process or in any before it."""
        hashes = list(hashes)
        rows = self._table.get(hashes, *_BRIEF)
        return {sha256: Look(*row) for sha256, row in zip(hashes, rows, strict=True) if row}

    def miniature(self, sha256: str) -> Pixels:
        """The whole picture, squeezed to a small square."""
        [row] = self._table.get([sha256], "miniature")
        assert row
        side = math.isqrt(len(row[0]) // 3)
        return np.frombuffer(row[0], np.uint8).reshape(side, side, 3)

    def histogram(self, hashes: Sequence[str]) -> NDArray[np.float32]:
        """(3, bins): the share of each channel's values in each. Every photo weighs the same."""
        content = b"".join(row[0] for row in self._table.get(hashes, "histogram") if row)
        shares = np.frombuffer(content, np.float16).reshape(-1, 3, HISTOGRAM_BINS)
        return np.asarray(shares.mean(axis=0, dtype=np.float32))


def _examine(path: Path) -> Row:
    picture = read_picture(path, least_side=3 * _SIDE)
    side = _SIDE if min(picture.size) >= _SIDE else _SMALL_SIDE
    # A careful resize, so that copies of different sizes come out alike.
    miniature = np.asarray(picture.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=4))
    counts = np.array(picture.histogram(), np.float32).reshape(3, HISTOGRAM_BINS, -1).sum(axis=2)
    histogram = (counts / (picture.width * picture.height)).astype(np.float16)
    return (
        *picture.info["stored_size"],
        appearance(picture, miniature),
        _signature(miniature).tobytes(),
        histogram.tobytes(),
        miniature.tobytes(),
    )


def _signature(miniature: Pixels) -> NDArray[np.float32]:
    cosines, weights = _transform(len(miniature))
    grey = miniature @ np.full(3, 1 / 3, np.float32)
    amplitudes = (cosines @ (grey - grey.mean()) @ cosines.T * weights).ravel()
    # A flat picture has no signature, and so resembles nothing.
    return np.asarray(amplitudes / max(float(np.linalg.norm(amplitudes)), 1), np.float32)


@cache
def _transform(side: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    frequencies = np.arange(FREQUENCIES)
    cosines = np.cos(np.outer(frequencies, np.arange(side) + 0.5) * np.pi / side) / side
    # The lowest are the strongest in any photo, and say the least about which photo it is.
    weights = np.hypot(*np.meshgrid(frequencies, frequencies)) ** 0.75
    return cosines.astype(np.float32), weights.astype(np.float32)
