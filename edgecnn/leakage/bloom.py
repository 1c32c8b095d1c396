"""A Bloom filter. Model files store its bits, so the way that a key is hashed must never change."""

import hashlib
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

MAX_HASHES = 14  # the best number for 20 bits a key


@dataclass(frozen=True)
class BloomFilter:
    """A set that finds every key that was put in it, and now and then one that was not."""

    bits: bytes
    hashes: int  # how many bits each key sets

    def __post_init__(self) -> None:
        if not self.bits or self.hashes not in range(1, MAX_HASHES + 1):
            raise ValueError(f"A Bloom filter needs some bits, and 1 to {MAX_HASHES} hashes.")

    @classmethod
    def of(cls, keys: Collection[str], size_bytes: int) -> Self:
        """Build a filter of this size, with the number of hashes that suits the keys."""
        bits = np.zeros(8 * size_bytes, np.bool_)
        best = round(math.log(2) * len(bits) / max(1, len(keys)))
        hashes = min(max(best, 1), MAX_HASHES)
        bits[_positions(keys, hashes, len(bits))] = True
        return cls(np.packbits(bits).tobytes(), hashes)

    def matches(self, keys: Collection[str]) -> set[str]:
        """Return those of the keys that may be in the set."""
        bits = self._unpacked()
        is_match = np.asarray(bits[_positions(keys, self.hashes, len(bits))].all(axis=1))
        return {key for key, matches in zip(keys, is_match, strict=True) if matches}

    @property
    def false_positive_rate(self) -> float:
        """The chance that a key matches although it was never put in."""
        return float(self._unpacked().mean() ** self.hashes)

    def _unpacked(self) -> NDArray[np.uint8]:
        return np.unpackbits(np.frombuffer(self.bits, np.uint8))


def _positions(keys: Collection[str], hashes: int, bit_count: int) -> NDArray[np.int64]:
    """Return each key's bit positions, as (keys, hashes)."""
    words = b"".join(hashlib.shake_128(key.encode()).digest(4 * hashes) for key in keys)
    return np.frombuffer(words, ">u4").astype(np.int64).reshape(-1, hashes) % bit_count
