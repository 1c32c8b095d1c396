"""A stratified group split: each class gives the same fraction of its photos to each split.

This is iterative stratification (Sechidis et al., 2011) over clusters, which are photos that must
stay in one split: a group, a set of near-duplicates, or one photo alone.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from edgecnn.data.photos import Photo, Split

# However large the clusters are, each class trains on more than this much of itself.
_MIN_TRAINING_FRACTION = 0.25
_BACKGROUND = ""  # the class of a detector's photo that has no boxes


@dataclass(frozen=True)
class SplitFractions:
    """The fractions of the photos to hold out for validation and for testing."""

    val: float
    test: float

    def includes(self, split: Split) -> bool:
        """Whether this split is to get any photos."""
        return split == "train" or bool(self.val if split == "val" else self.test)

    def split_by_hash(self, sha256: str) -> Split:
        """Predict a photo's split without labels. Stratifying differs only near a border."""
        position = int(sha256[:8], 16) / 2**32
        if position < self.test:
            return "test"
        return "val" if position >= 1 - self.val else "train"


@dataclass(frozen=True, eq=False)
class Cluster:
    """Photos that must stay in one split."""

    photos: Sequence[Photo]
    digest: str  # its place in the queue, which neither a seed nor a file's name can change
    may_be_tested: bool


def stratify(
    clusters: Sequence[Cluster], assigned: Mapping[Photo, Split], fractions: SplitFractions
) -> dict[Photo, Split]:
    """Return the split of each cluster's photos. `assigned` photos count towards the fractions."""
    # Test and validation draw from opposite ends, so that new photos move few of the others.
    queue = sorted(clusters, key=lambda cluster: cluster.digest)
    stratifier = _Stratifier(queue, assigned, fractions)
    if fractions.test:
        stratifier.fill("test", fractions.test, [c for c in queue if c.may_be_tested] or queue)
    if fractions.val:
        stratifier.fill("val", fractions.val, queue[::-1])
    return {
        photo: split for cluster, split in stratifier.splits.items() for photo in cluster.photos
    }


class _Stratifier:
    """Every cluster starts in training, and `fill` moves some out."""

    def __init__(
        self,
        clusters: Sequence[Cluster],
        assigned: Mapping[Photo, Split],
        fractions: SplitFractions,
    ) -> None:
        self.splits: dict[Cluster, Split] = dict.fromkeys(clusters, "train")
        self._fractions = fractions
        self._sizes = {cluster: _class_sizes(cluster.photos) for cluster in clusters}
        self._totals = _class_sizes([*assigned, *(p for c in clusters for p in c.photos)])
        self._training_clusters = Counter(name for sizes in self._sizes.values() for name in sizes)
        self._held_out = {
            split: _class_sizes(photo for photo in assigned if assigned[photo] == split)
            for split in ("val", "test")
        }

    def fill(self, split: Split, fraction: float, queue: Sequence[Cluster]) -> None:
        """Move clusters from the front of `queue` until each class has its fraction in `split`."""
        counts = self._held_out[split]
        targets = {name: max(1, round(fraction * total)) for name, total in self._totals.items()}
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
                if fits and not self._is_needed_for_validation(cluster, split):
                    self._move(cluster, split)
            # Too large a share is better than none.
            spare = [] if counts[name] else list(filter(self._can_spare, candidates[name]))
            if spare:
                best = min(
                    spare, key=lambda c: (self._is_needed_for_validation(c, split), added_error(c))
                )
                self._move(best, split)

    def _can_spare(self, cluster: Cluster) -> bool:
        """Whether it is in training, and leaves enough of each class there if it goes."""
        least = min(_MIN_TRAINING_FRACTION, (1 - self._fractions.val - self._fractions.test) / 2)
        return self.splits[cluster] == "train" and all(
            size + self._held_out["val"][name] + self._held_out["test"][name]
            < (1 - least) * self._totals[name]
            for name, size in self._sizes[cluster].items()
        )

    def _is_needed_for_validation(self, cluster: Cluster, split: Split) -> bool:
        """Whether, without it, a class would have one cluster left for two splits."""
        return (split == "test" and self._fractions.includes("val")) and any(
            self._training_clusters[name] <= 2 and not self._held_out["val"][name]
            for name in self._sizes[cluster]
        )

    def _move(self, cluster: Cluster, split: Split) -> None:
        self.splits[cluster] = split
        self._held_out[split].update(self._sizes[cluster])
        self._training_clusters.subtract(self._sizes[cluster].keys())


def _class_sizes(photos: Iterable[Photo]) -> Counter[str]:
    return Counter(name for photo in photos for name in photo.class_names or [_BACKGROUND])
