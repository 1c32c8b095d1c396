"""Find near-duplicates that were cropped, turned, captioned or shot at another exposure.

Each keypoint votes for the photo that has its nearest neighbour, and the pairs with the most votes
are verified. Keypoints that many photos share, as a fixed camera's background is, do not vote.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.dedup.keypoints import (
    DESCRIPTOR_LENGTH,
    DESCRIPTOR_NORM,
    MIRROR_SIGNS,
    whitened,
    whitening_matrix,
)
from edgecnn.data.dedup.neighbours import Indices, Symmetry, canonical, tree_leaves
from edgecnn.data.dedup.verify import Verifier
from edgecnn.data.disjoint_sets import DisjointSets
from edgecnn.data.photos import Photo
from edgecnn.progress import working

_TREES = 4
_LEAF_SIZE = 256
_MIN_SIMILARITY = 0.8  # a cosine
_MIN_VOTES = 3
_PARTNERS_TRIED = 2  # for each photo, after each tree
_TURN_BINS = 8  # votes count together only if they agree on the turn

# A keypoint is background if this many other photos have it in the same place, or this many at all.
_SAME_FEATURE = 0.9  # a cosine
_SAME_PLACE = 0.03  # of the side
_CROWD_IN_PLACE = 6.5
_CROWD_ANYWHERE = 30
# Of a photo's keypoints. Plain edges recur anywhere in any photos, so it takes more of those.
_FIXED_CAMERA_SHARE = 0.2
_SHAKEN_CAMERA_SHARE = 0.6

# Parts of one design could chain into a set that leaves their class nothing to split.
_SET_ALWAYS_ALLOWED = 48
_MAX_OF_A_CLASS = 0.1

_SYMMETRIES = [
    Symmetry(np.arange(DESCRIPTOR_LENGTH), signs)
    for signs in (np.ones_like(MIRROR_SIGNS), MIRROR_SIGNS)
]


def join_by_keypoints(
    photos: Sequence[Photo],
    keypoints: Sequence[NDArray[np.void]],
    verifier: Verifier,
    sets: DisjointSets,
) -> None:
    """Join in `sets` the indices of photos with matching keypoints that `verifier` accepts."""
    if not any(map(len, keypoints)):
        return
    index = _Index(keypoints)
    class_sizes = Counter(photo.label for photo in photos)
    rng = np.random.default_rng(0)
    tried: set[tuple[int, int, bool]] = set()
    scene_partners = Counter[int]()
    doubtful = []
    with working("Looking for edited copies", _TREES) as advance:
        for _ in range(_TREES):
            index.vote(sets, rng)
            is_fixed = index.is_from_fixed_camera()
            turns_taken = Counter[int]()
            for first, second, mirrored in index.pairs():
                pair = min(first, second), max(first, second), mirrored
                if turns_taken[first] == _PARTNERS_TRIED or pair in tried:
                    continue
                most = max(_SET_ALWAYS_ALLOWED, _MAX_OF_A_CLASS * class_sizes[photos[first].label])
                if sets.joined(first, second) or sets.size(first) + sets.size(second) > most:
                    continue
                tried.add(pair)
                turns_taken[first] += 1
                comparison = verifier.compare_edited(
                    photos[first],
                    photos[second],
                    (index.keypoints_of(first), index.keypoints_of(second)),
                    mirrored=mirrored,
                    fixed_camera=bool(is_fixed[first] and is_fixed[second]),
                )
                if comparison.is_same_scene:
                    scene_partners.update((first, second))
                crosses_splits = photos[first].split != photos[second].split
                if comparison.is_duplicate and comparison.is_same_scene and crosses_splits:
                    doubtful.append((first, second))
                elif comparison.is_duplicate:
                    sets.join(first, second)
            advance(1)
    # Joining these costs a training photo. A photo has one captioned copy; a camera, many frames.
    for first, second in doubtful:
        if min(scene_partners[first], scene_partners[second]) == 1:
            sets.join(first, second)


class _Index:
    """Every photo's keypoints, and the nearest neighbours that the trees so far have found."""

    def __init__(self, keypoints: Sequence[NDArray[np.void]]) -> None:
        described = [points for points in keypoints if len(points)]
        whitening = whitening_matrix(np.concatenate(described[:: len(described) // 500 + 1]))
        self._keypoints = np.concatenate([whitened(points, whitening) for points in described])
        self._counts = np.array([len(points) for points in keypoints])
        self._ends = np.cumsum(self._counts)
        self._owners = np.repeat(np.arange(len(keypoints)), self._counts)
        self._is_background = np.zeros(len(self._keypoints), bool)
        self._recurs_in_place = np.zeros(len(self._keypoints), bool)
        # A match is one number: the keypoint, its neighbour, and whether it is mirrored.
        self._match_shape = len(self._keypoints), len(self._keypoints), 2
        self._matches = np.zeros(0, np.intp)

    def keypoints_of(self, photo: int) -> NDArray[np.void]:
        return self._keypoints[self._ends[photo] - self._counts[photo] : self._ends[photo]]

    def is_from_fixed_camera(self) -> NDArray[np.bool_]:
        """For each photo, whether much of it is a background that many others have."""
        in_place, anywhere = (
            np.bincount(self._owners[chosen], minlength=len(self._counts)) / self._counts.clip(1)
            for chosen in (self._recurs_in_place, self._is_background)
        )
        return np.asarray((in_place >= _FIXED_CAMERA_SHARE) | (anywhere >= _SHAKEN_CAMERA_SHARE))

    def vote(self, sets: DisjointSets, rng: np.random.Generator) -> None:
        """Grow one more tree, and match each keypoint with the nearest that is in another set."""
        photos = np.arange(len(self._counts))
        roots = sets.roots(photos).astype(np.int32)[self._owners]
        # A set of copies counts as one photo of a crowd.
        weights = (1 / sets.sizes(photos)).astype(np.float32)[self._owners]
        points, mirrors = canonical(self._keypoints["descriptor"], _SYMMETRIES, rng)
        matches = [self._matches]
        for leaf in tree_leaves(points, _LEAF_SIZE, rng):
            vectors = points[leaf] / np.float32(DESCRIPTOR_NORM)
            similarity = vectors @ vectors.T.copy()
            similarity[roots[leaf, np.newaxis] == roots[leaf]] = 0
            nearest = similarity.argmax(axis=1)
            best = similarity[np.arange(len(leaf)), nearest]
            self._mark_background(leaf, similarity, best, weights[leaf])
            voters = leaf[best >= _MIN_SIMILARITY]
            neighbours = leaf[nearest[best >= _MIN_SIMILARITY]]
            match = voters, neighbours, mirrors[voters] ^ mirrors[neighbours]
            matches.append(np.ravel_multi_index(match, self._match_shape))
        every_match = np.sort(np.concatenate(matches))
        self._matches = every_match[np.diff(every_match, prepend=-1) != 0]

    def pairs(self) -> Iterator[tuple[int, int, bool]]:
        """Yield two photos and whether one is mirrored, from the most votes to the fewest."""
        voters, neighbours, mirrored = np.unravel_index(self._matches, self._match_shape)
        frames = self._keypoints["frame"]
        turns = frames[neighbours] * np.where(mirrored, frames[voters], frames[voters].conj())
        bins = np.rint(np.angle(turns) * _TURN_BINS / (2 * np.pi)).astype(np.intp) % _TURN_BINS
        shape = len(self._counts), len(self._counts), 2, _TURN_BINS
        ballots = np.ravel_multi_index(
            (self._owners[voters], self._owners[neighbours], mirrored, bins), shape
        )
        counted = ~(self._is_background[voters] | self._is_background[neighbours])
        choices, votes = np.unique(ballots[counted], return_counts=True)
        enough = votes >= _MIN_VOTES
        ranked = choices[enough][np.argsort(-votes[enough], kind="stable")]
        first, second, is_mirrored, _ = np.unravel_index(ranked, shape)
        return zip(first.tolist(), second.tolist(), (is_mirrored == 1).tolist(), strict=True)

    def _mark_background(
        self,
        leaf: Indices,
        similarity: NDArray[np.float32],
        best: NDArray[np.float32],
        weights: NDArray[np.float32],
    ) -> None:
        repeated = np.flatnonzero(best >= _SAME_FEATURE)
        same = similarity[repeated] >= _SAME_FEATURE
        anywhere = same @ weights
        crowded = anywhere >= _CROWD_IN_PLACE
        if crowded.any():
            rows = leaf[repeated[crowded]]
            positions = self._keypoints["position"]
            near = np.abs(positions[rows, np.newaxis] - positions[leaf]) < _SAME_PLACE
            in_place = (same[crowded] & near) @ weights >= _CROWD_IN_PLACE
            self._recurs_in_place[rows] |= in_place
            self._is_background[rows] |= in_place | (anywhere[crowded] >= _CROWD_ANYWHERE)
