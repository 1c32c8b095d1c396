"""A fingerprint of each photo: what near-duplicate detection and the audit need of its pixels.

Every photo is decoded for this once, and the result is kept in the cache.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecnn.data.database import CacheTable, Row
from edgecnn.data.dedup.keypoints import KEYPOINT, Floats, find_keypoints
from edgecnn.data.outliers import Appearance, appearance
from edgecnn.data.photos import Photo
from edgecnn.runtime.decoding import read_picture
from edgecnn.runtime.preprocessing import Pixels
from edgecnn.threads import one_blas_thread

FREQUENCIES = 8
HISTOGRAM_BINS = 32
CENTRE = 0.8  # of each side: the central crop that a tiny photo has a second signature of

_MINIATURE_PX = 64
_TINY_MINIATURE_PX = 32
_GREY_PX = 96
_SUMMARY = ("width", "height", "appearance", "signatures")


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """The part of a photo's fingerprint that is small enough to keep in memory."""

    width: int  # as stored, before it is turned upright
    height: int
    appearance: Appearance
    # float32: the lowest DCT coefficients of its brightness, row by row, scaled to unit length.
    # A tiny photo has no keypoints to find its crops by, so those of its centre follow.
    signatures: bytes

    @property
    def is_tiny(self) -> bool:
        return _is_tiny(self.width, self.height)


class Fingerprints:
    """The cache of fingerprints, by each photo's SHA-256."""

    def __init__(self) -> None:
        columns = [*_SUMMARY, "histogram", "keypoints", "miniature", "grey"]
        self._table = CacheTable("fingerprints-1", columns)

    def add(self, photos: Sequence[Photo]) -> dict[str, str]:
        """Decode the photos that are new. Return why each unreadable one failed, by hash."""
        with one_blas_thread():
            return self._table.fill(photos, "Checking", _compute_row)

    def of(self, hashes: Iterable[str]) -> dict[str, Fingerprint]:
        """Return the fingerprints of those photos that any process has added."""
        hashes = list(hashes)
        rows = self._table.get(hashes, *_SUMMARY)
        return {sha256: Fingerprint(*row) for sha256, row in zip(hashes, rows, strict=True) if row}

    def keypoints(self, hashes: Sequence[str]) -> list[NDArray[np.void]]:
        """Return an array of `KEYPOINT` for each photo."""
        return [np.frombuffer(content, KEYPOINT) for content in self._column(hashes, "keypoints")]

    def miniature(self, sha256: str) -> Pixels:
        """Return the whole picture, squeezed to a small (size, size, 3) square."""
        [content] = self._column([sha256], "miniature")
        size_px = math.isqrt(len(content) // 3)
        return np.frombuffer(content, np.uint8).reshape(size_px, size_px, 3)

    def grey(self, sha256: str) -> NDArray[np.uint8]:
        """Return the (size, size) grey picture in which the keypoints were detected."""
        [content] = self._column([sha256], "grey")
        return np.frombuffer(content, np.uint8).reshape(_GREY_PX, _GREY_PX)

    def histogram(self, hashes: Sequence[str]) -> Floats:
        """Return the photos' mean colour histogram, as (3, bins) fractions."""
        content = b"".join(self._column(hashes, "histogram"))
        shares = np.frombuffer(content, np.float16).reshape(-1, 3, HISTOGRAM_BINS)
        return np.asarray(shares.mean(axis=0, dtype=np.float32))

    def _column(self, hashes: Sequence[str], name: str) -> list[bytes]:
        return [row[0] for row in self._table.get(hashes, name) if row]


def squeezed(picture: Image.Image, size_px: int) -> Pixels:
    """Resize to a square with antialiasing, so that copies of different sizes come out alike."""
    return np.asarray(picture.resize((size_px, size_px), Image.Resampling.BILINEAR, reducing_gap=4))


def _is_tiny(width: int, height: int) -> bool:
    return width * height < _MINIATURE_PX**2


def _compute_row(path: Path) -> Row:
    picture = read_picture(path, min_side=3 * _MINIATURE_PX)
    miniature = squeezed(
        picture, _MINIATURE_PX if min(picture.size) >= _MINIATURE_PX else _TINY_MINIATURE_PX
    )
    counts = np.array(picture.histogram(), np.float32).reshape(3, HISTOGRAM_BINS, -1).sum(axis=2)
    histogram = (counts / (picture.width * picture.height)).astype(np.float16)
    if _is_tiny(*picture.info["stored_size"]):
        signatures = _signatures(miniature, (1, CENTRE))
        keypoints = grey = b""
    else:
        signatures = _signatures(miniature, (1,))
        square = squeezed(picture.convert("L"), _GREY_PX)
        keypoints = find_keypoints(square).tobytes()
        grey = square.tobytes()
    return (
        *picture.info["stored_size"],
        appearance(picture, miniature),
        signatures.tobytes(),
        histogram.tobytes(),
        keypoints,
        miniature.tobytes(),
        grey,
    )


def _signatures(miniature: Pixels, crops: tuple[float, ...]) -> Floats:
    """(crops, FREQUENCIES²), for central crops that keep these shares of each side."""
    cosines, weights = _transform(len(miniature), crops)
    grey = miniature @ np.full(3, 1 / 3, np.float32)
    amplitudes = (cosines @ grey @ cosines.transpose(0, 2, 1) * weights).reshape(len(crops), -1)
    # A flat picture has no signature, and so resembles nothing.
    lengths = np.sqrt((amplitudes * amplitudes).sum(axis=1, keepdims=True))
    return np.asarray(amplitudes / np.maximum(lengths, 1), np.float32)


@cache
def _transform(size_px: int, crops: tuple[float, ...]) -> tuple[Floats, Floats]:
    """The DCT's matrix for each crop, and a weight for each coefficient."""
    frequencies = np.arange(FREQUENCIES)
    matrices = []
    for crop in crops:
        # Each pixel's edges, as fractions of the crop. The cosines are integrated between them.
        edges = ((np.arange(size_px + 1) / size_px - 0.5) / crop + 0.5).clip(0, 1)
        matrices.append(np.diff(edges * np.sinc(np.outer(frequencies, edges))))
    # The lowest are the strongest in any photo, and say the least about which photo it is.
    weights = np.hypot(*np.meshgrid(frequencies, frequencies)) ** 0.75
    return np.array(matrices, np.float32), weights.astype(np.float32)
