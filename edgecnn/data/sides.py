"""Choose a side for each photo from hashes, so that other photos seldom have a say in it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from edgecnn.data.photos import SPLITS, Photo, Split

# However the hashes fall, each class trains on more than this much of itself.
_LEAST_TRAINING_SHARE = 0.25


@dataclass(frozen=True)
class Shares:
    val: float
    test: float

    def allow(self, side: Split) -> bool:
        return side == "train" or bool(self.val if side == "val" else self.test)

    def side_of(self, sha256: str) -> Split:
        # Test and validation grow from opposite ends, so changing one leaves the other alone.
        position = int(sha256[:8], 16) / 2**32
        if position < self.test:
            return "test"
        return "val" if position >= 1 - self.val else "train"


def most_held_out(sides: Iterable[Split]) -> Split:
    return max(sides, key=SPLITS.index, default="train")


def commonest(sides: Iterable[Split]) -> Split:
    counts = Counter(sides)
    return max(counts, key=lambda side: (counts[side], SPLITS.index(side)))


def choose_sides(
    photos: Sequence[Photo],
    copies: Iterable[Sequence[Photo]],
    old: Mapping[Photo, Split],
    shares: Shares,
) -> dict[Photo, Split]:
    """An old photo keeps its side. A new one follows its group, else its copies, else its hash."""
    sides = {photo: old.get(photo) or shares.side_of(photo.sha256) for photo in photos}
    groups = defaultdict(list)
    for photo in photos:
        if photo.group:
            groups[hashlib.sha256(photo.group.encode()).hexdigest()].append(photo)

    new_groups = []
    for digest, members in sorted(groups.items()):
        if known := [old[photo] for photo in members if photo in old]:
            sides |= dict.fromkeys((p for p in members if p not in old), commonest(known))
        else:
            sides |= dict.fromkeys(members, shares.side_of(digest))
            new_groups.append(members)
    _keep_enough_for_training(sides, new_groups)
    _fill_empty_sides(sides, new_groups, shares)

    new_sets = []
    for files in copies:
        members = [photo for photo in files if photo in sides]
        loose = [photo for photo in members if not (photo in old or photo.group)]
        anchors = [p for p in members if p in old] or [p for p in members if p.group]
        if anchors:
            sides |= dict.fromkeys(loose, most_held_out(sides[photo] for photo in anchors))
        elif loose[1:]:
            # The first digits choose the side, so they must not also choose the leader.
            leader = min(loose, key=lambda photo: photo.sha256[8:])
            sides |= dict.fromkeys(loose, sides[leader])
            new_sets.append(loose)
    _keep_enough_for_training(sides, new_sets)
    return sides


def _keep_enough_for_training(sides: dict[Photo, Split], units: Sequence[list[Photo]]) -> None:
    tally = _Tally(sides)
    for unit in sorted(units, key=len, reverse=True):
        if sides[unit[0]] != "train" and any(tally.spare(photo.label) < 0 for photo in unit):
            tally.move(unit, "train")


def _fill_empty_sides(
    sides: dict[Photo, Split], groups: Sequence[list[Photo]], shares: Shares
) -> None:
    """A handful of sites could all hash to one side, and leave a class unmeasured."""
    tally = _Tally(sides)
    for side in filter(shares.allow, SPLITS[:0:-1]):
        for group in groups:
            source, sizes = sides[group[0]], Counter(photo.label for photo in group)
            if any(not tally.counts[label, side] for label in sizes) and all(
                size
                <= (tally.spare(label) if source == "train" else tally.counts[label, source] - 1)
                for label, size in sizes.items()
            ):
                tally.move(group, side)


class _Tally:
    def __init__(self, sides: dict[Photo, Split]) -> None:
        self._sides = sides
        self.counts = Counter((photo.label, side) for photo, side in sides.items())

    def spare(self, label: str) -> int:
        """How many training photos the class can lose."""
        total = sum(self.counts[label, side] for side in SPLITS)
        return self.counts[label, "train"] - int(_LEAST_TRAINING_SHARE * total) - 1

    def move(self, unit: Sequence[Photo], side: Split) -> None:
        for photo in unit:
            self.counts[photo.label, self._sides[photo]] -= 1
            self.counts[photo.label, side] += 1
            self._sides[photo] = side
