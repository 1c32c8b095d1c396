"""The stored form of an operating point: an offset for each logit, so that recalls are reached.

Each task chooses the offsets in its `operating_point` module.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from edgecnn.data.samples import Samples
from edgecnn.tasks.tolerance import photos_needed

# A threshold stays this far below the logit that set it, for runtimes that round differently.
SLACK = 0.01


@dataclass(frozen=True)
class RecallTarget:
    """One class's target, and whether its validation photos can vouch for it."""

    label: str
    recall: float
    photos: int
    groups: int  # among those photos. A photo in no group counts as one
    needed: int  # groups, for a promise

    @classmethod
    def of(cls, label: str, recall: float, val: Samples, group_of: Mapping[str, str]) -> Self:
        """Count the evidence for a target. `group_of` is by the photos' hashes."""
        hashes = [photo.sha256 for photo in val.photos if label in photo.class_names]
        groups = len({group_of.get(sha256, sha256) for sha256 in hashes})
        return cls(label, recall, len(hashes), groups, photos_needed(recall))

    @property
    def is_promised(self) -> bool:
        return self.groups >= self.needed


@dataclass(frozen=True)
class OperatingPoint:
    """The offsets, in the order of the classes, and the targets that they are for."""

    targets: tuple[RecallTarget, ...]
    offsets: tuple[float, ...] | None  # None if no offsets reach all the targets
