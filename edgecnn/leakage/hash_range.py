"""What a model file from before edgecnn 0.5 can tell of the photos that it has seen.

Those releases made test photos of the lowest hashes. A file holds the start of the hashes of a
few training photos, the size of that range, and the photos in it that were not test photos.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from edgecnn.runtime.card import ModelCard
from edgecnn.tasks.statistics import binomial_cdf

_FALSE_ALARM_RATE = 0.01  # how often new photos are taken for training photos


@dataclass(frozen=True)
class HashRange:
    """The hashes that an old model file records, as prefixes, and its test range."""

    test_fraction: float  # 0 where hashes did not choose the split
    trained_on: tuple[str, ...]
    not_test: tuple[str, ...]

    @classmethod
    def read(cls, card: ModelCard) -> Self:
        """Read the record from a card. A card without one gives an empty range."""
        stored = card.provenance
        return cls(
            stored.get("test_fraction", 0),
            tuple(stored.get("trained_on", ())),
            tuple(stored.get("not_test", ())),
        )

    def surely_unseen(self, hashes: Collection[str]) -> set[str]:
        """Return the hashes that lie in the test range, and that the file does not list."""
        return {
            sha256
            for sha256 in hashes
            if int(sha256[:8], 16) / 2**32 < self.test_fraction
            and not sha256.startswith(self.not_test + self.trained_on)
        }

    def suspects(self, hashes: Collection[str]) -> set[str]:
        """Return all that are outside the range, if there is a sign of training photos."""
        unseen = self.surely_unseen(hashes)
        known = self.trained_on + self.not_test
        # New photos fall in the range at its own rate, and training photos never do.
        too_few = binomial_cdf(len(unseen), len(hashes), self.test_fraction) < _FALSE_ALARM_RATE
        if too_few or any(sha256.startswith(known) for sha256 in hashes):
            return set(hashes) - unseen
        return set()
