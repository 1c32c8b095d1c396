"""What a model file records of its run's photos, so that it recognises them when copied alone."""

import base64
import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from edgecnn.leakage.bloom import BloomFilter
from edgecnn.runs.folder import Run
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.errors import InputError

_KEY = "seen"  # in the card's provenance

_BITS_PER_KEY = 20  # one new photo in 15,000 is then taken for a training photo
# The filters' text takes at most this share of the model's size, but may always take a few bytes.
_MAX_SHARE = 0.05
_ALWAYS_ALLOWED_BYTES = 400
_MIN_BYTES = 48
_GROUPS_SHARE = 0.25  # of the filters' bytes, at most


@dataclass(frozen=True)
class SeenPhotos:
    """The photos that a file of this run must never be scored on."""

    hashes: frozenset[str]
    test_hashes: frozenset[str]
    groups: frozenset[str]
    grouped_by: str | None
    complete: bool  # False if some of its training was done elsewhere

    @classmethod
    def of(cls, run: Run) -> Self:
        """Collect them from a run's manifest."""
        manifest = run.manifest()
        tested = {entry.sha256 for entry in manifest.in_split("test")}
        # Most photos that were left out are duplicates of those that were used.
        left_out = {entry.sha256 for entry in manifest.left_out} - tested
        hashes = frozenset({entry.sha256 for entry in manifest.seen} | left_out)
        groups = frozenset(entry.group for entry in manifest.seen if entry.group)
        tests = frozenset(tested - hashes)
        return cls(hashes, tests, groups, manifest.grouped_by, run.knows_its_photos)

    def added_to(self, card: ModelCard, model_bytes: int) -> ModelCard:
        """Return the card with Bloom filters of these photos, sized to suit the model."""
        size = _filter_bytes(len(self.hashes), model_bytes)
        record: dict[str, Any] = {"complete": self.complete, "test": _digest(self.test_hashes)}
        if self.groups:
            group_bytes = min(_ideal_bytes(len(self.groups)), int(_GROUPS_SHARE * size))
            record["grouped_by"] = self.grouped_by
            record["groups"] = _encoded(BloomFilter.of(self.groups, group_bytes))
            size -= group_bytes
        record["photos"] = _encoded(BloomFilter.of(self.hashes, size))
        return replace(card, provenance={**card.provenance, _KEY: record})


@dataclass(frozen=True)
class SeenFilters:
    """`SeenPhotos` as a file holds it."""

    photos: BloomFilter
    test_digest: str
    groups: BloomFilter | None
    grouped_by: str | None
    complete: bool

    @classmethod
    def read(cls, card: ModelCard, name: str) -> Self | None:
        """Read the filters from a card. Return None for a file from before edgecnn 0.5."""
        record = card.provenance.get(_KEY)
        if record is None:
            return None
        try:
            groups = _decoded(record["groups"]) if "groups" in record else None
            photos = _decoded(record["photos"])
            return cls(photos, record["test"], groups, record.get("grouped_by"), record["complete"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The record of training photos in {name} is damaged. Copy or export it again."
            ) from error

    def is_test_set(self, hashes: Iterable[str]) -> bool:
        """Whether these are exactly the run's test photos."""
        return _digest(hashes) == self.test_digest


def stored_bytes(photo_count: int, model_bytes: int) -> int:
    """Return what the filters add to a file. Base64 writes four characters for three bytes."""
    return math.ceil(_filter_bytes(photo_count, model_bytes) / 3) * 4


def _filter_bytes(photo_count: int, model_bytes: int) -> int:
    allowed_text = max(_ALWAYS_ALLOWED_BYTES, _MAX_SHARE * model_bytes)
    return min(_ideal_bytes(photo_count), int(allowed_text / 4) * 3)


def _ideal_bytes(key_count: int) -> int:
    return max(_MIN_BYTES, math.ceil(_BITS_PER_KEY * key_count / 8))


def _digest(hashes: Iterable[str]) -> str:
    return hashlib.sha256("".join(sorted(set(hashes))).encode()).hexdigest()[:32]


def _encoded(bloom: BloomFilter) -> dict[str, Any]:
    return {"hashes": bloom.hashes, "bits": base64.b64encode(bloom.bits).decode()}


def _decoded(record: dict[str, Any]) -> BloomFilter:
    return BloomFilter(base64.b64decode(record["bits"], validate=True), record["hashes"])
