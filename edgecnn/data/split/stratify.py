"""A stratified group split: each class gives the same share of its photos to each side.

This is iterative stratification (Sechidis et al., 2011) over clusters, which are photos that must
stay on one side: a group, a set of near-duplicates, or one photo alone.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from edgecnn.data.photos import Photo, Split

# However large the clusters are, each class trains on more than this much of itself.
_LEAST_TRAINING_SHARE = 0.25
_BACKGROUND = ""  # the class of a detector's photo that has no boxes


@dataclass(frozen=True)
class SplitFractions:
    val: float
    test: float

    def allow(self, side: Split) -> bool:
        return side == "train" or bool(self.val if side == "val" else self.test)

    def split_by_hash(self, sha256: str) -> Split:
        """A guess that needs no labels. Stratifying differs only for hashes near a border."""
        position = int(sha256[:8], 16) / 2**32
        if position < self.test:
            return "test"
        return "val" if position >= 1 - self.val else "train"


@dataclass(frozen=True, eq=False)
class Cluster:
    photos: Sequence[Photo]
    digest: str  # its place in the queue, which neither a seed nor a file's name can change
    may_be_tested: bool


def stratify(
    clusters: Sequence[Cluster], placed: Mapping[Photo, Split], shares: SplitFractions
) -> dict[Photo, Split]:
    """Give each cluster a side. The `placed` photos count towards each side's share."""
    # Test and validation draw from opposite ends, so that new photos move few of the others.
    queue = sorted(clusters, key=lambda cluster: cluster.digest)
    split = _Split(queue, placed, shares)
    if shares.test:
        split.fill("test", shares.test, [c for c in queue if c.may_be_tested] or queue)
    if shares.val:
        split.fill("val", shares.val, queue[::-1])
    return {photo: side for cluster, side in split.sides.items() for photo in cluster.photos}


class _Split:
    """Every cluster starts in training, and `fill` moves some out."""

    def __init__(
        self, clusters: Sequence[Cluster], placed: Mapping[Photo, Split], shares: SplitFractions
    ) -> None:
        self.sides: dict[Cluster, Split] = dict.fromkeys(clusters, "train")
        self._shares = shares
        self._sizes = {cluster: _class_sizes(cluster.photos) for cluster in clusters}
        self._totals = _class_sizes([*placed, *(p for c in clusters for p in c.photos)])
        self._training_clusters = Counter(name for sizes in self._sizes.values() for name in sizes)
        self._held_out = {
            side: _class_sizes(photo for photo in placed if placed[photo] == side)
            for side in ("val", "test")
        }

    def fill(self, side: Split, share: float, queue: Sequence[Cluster]) -> None:
        counts = self._held_out[side]
        targets = {name: max(1, round(share * total)) for name, total in self._totals.items()}
        candidates = defaultdict(list)
        for cluster in queue:
            for name in self._sizes[cluster]:
                candidates[name].append(cluster)

        def added_error(cluster: Cluster) -> float:
            """The change in the chi-squared distance from the targets, if it moved."""
            return sum(
                size * (size + 2 * (counts[name] - targets[name])) / targets[name]
                for name, size in self._sizes[cluster].items()
            )

        # The rarest class has the least choice, so it chooses first.
        for name in sorted(candidates, key=lambda name: (self._totals[name], name)):
            for cluster in candidates[name]:
                if counts[name] >= targets[name]:
                    break
                fits = self._can_spare(cluster) and added_error(cluster) < 0
                if fits and not self._is_needed_for_validation(cluster, side):
                    self._move(cluster, side)
            # Too large a share is better than none.
            if not counts[name] and (spare := list(filter(self._can_spare, candidates[name]))):
                best = min(
                    spare, key=lambda c: (self._is_needed_for_validation(c, side), added_error(c))
                )
                self._move(best, side)

    def _can_spare(self, cluster: Cluster) -> bool:
        """Whether it is in training, and leaves enough of each class there if it goes."""
        least = min(_LEAST_TRAINING_SHARE, (1 - self._shares.val - self._shares.test) / 2)
        return self.sides[cluster] == "train" and all(
            size + self._held_out["val"][name] + self._held_out["test"][name]
            < (1 - least) * self._totals[name]
            for name, size in self._sizes[cluster].items()
        )

    def _is_needed_for_validation(self, cluster: Cluster, side: Split) -> bool:
        """Whether, without it, a class would have one cluster left for two sides."""
        return (side == "test" and self._shares.allow("val")) and any(
            self._training_clusters[name] <= 2 and not self._held_out["val"][name]
            for name in self._sizes[cluster]
        )

    def _move(self, cluster: Cluster, side: Split) -> None:
        self.sides[cluster] = side
        self._held_out[side].update(self._sizes[cluster])
        self._training_clusters.subtract(self._sizes[cluster].keys())


def _class_sizes(photos: Iterable[Photo]) -> Counter[str]:
    return Counter(name for photo in photos for name in photo.class_names or [_BACKGROUND])
