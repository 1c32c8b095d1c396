"""Find the photos that are near copies of one another, without comparing all pairs.

A random-projection tree puts similar signatures in one leaf, and only a leaf's members are
compared. Several trees make up for the pairs that any one of them separates.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.database import Table
from edgecnn.data.likeness import same_picture
from edgecnn.data.looks import FREQUENCIES, Look, Looks
from edgecnn.progress import working

_TREES = 8
_LEAF_SIZE = 500
_LEAST_SIMILARITY = 0.85  # a cosine
_ALWAYS_TRIED = 0.98
# A mirror changes the sign of these frequencies, and leaves the others.
_MIRRORED = np.tile(np.arange(FREQUENCIES) % 2 == 1, FREQUENCIES)


def near_copy_sets(
    looks: Looks, known: Mapping[str, Look], labels: Mapping[str, Set[str]]
) -> list[list[str]]:
    """Sets of two or more of the hashes in `known`. A copy of a copy is in the same set.

    A mirror image counts only within a class, since left and right may be the classes.
    """
    hashes = sorted(known)
    content = b"".join(known[sha256].signature for sha256 in hashes)
    signatures = np.frombuffer(content, np.float32).reshape(len(hashes), FREQUENCIES**2)
    sets, judge = _Sets(len(hashes)), _Judge(looks)
    kinds = np.unique([min(labels[sha256]) for sha256 in hashes], return_inverse=True)[1]
    either_way = np.where(_MIRRORED, np.abs(signatures), signatures)
    rng = np.random.default_rng(0)
    refused: dict[int, list[int]] = defaultdict(list)
    # The two greatest similarities at which each photo was refused. Less is then seldom a copy.
    letdowns = np.zeros((len(hashes), 2))
    with working("Looking for near copies", _TREES * len(hashes)) as advance:
        for _ in range(_TREES):
            for leaf in _leaves(either_way, np.arange(len(hashes)), rng):
                # Each photo tries only its likeliest untried partner in another set, so that the
                # work stays in proportion to the photos even when they all look alike.
                roots = sets.roots(leaf)
                closed = (roots[:, np.newaxis] == roots) | _pairs_within(leaf, refused)
                for i, j, mirrored, similarity in _likeliest_pairs(
                    signatures[leaf], kinds[leaf], closed
                ):
                    a, b = sorted((int(leaf[i]), int(leaf[j])))
                    if sets.root(a) == sets.root(b) or b in refused.get(a, ()):
                        continue
                    if similarity < min(_ALWAYS_TRIED, letdowns[leaf[i]][0]):
                        continue
                    if judge(hashes[a], hashes[b], mirrored):
                        sets.join(a, b)
                    else:
                        refused[a].append(b)
                        for own in letdowns[a], letdowns[b]:
                            own[0] = max(own[0], similarity)
                            own.sort()
                advance(len(leaf))
            judge.remember()
    members = defaultdict(list)
    for sha256, root in zip(hashes, sets.roots(np.arange(len(hashes))).tolist(), strict=True):
        members[root].append(sha256)
    return [found for found in members.values() if len(found) > 1]


def _leaves(
    points: NDArray[np.float32], members: NDArray[np.intp], rng: np.random.Generator
) -> Iterator[NDArray[np.intp]]:
    if len(members) <= _LEAF_SIZE:
        yield members
        return
    # A direction in which these points really differ, however alike they all are.
    sample = points[rng.choice(members, 32)]
    direction = rng.standard_normal(32).astype(np.float32) @ (sample - sample.mean(axis=0))
    order = np.argpartition(points[members] @ direction, len(members) // 2)
    for half in np.split(members[order], [len(members) // 2]):
        yield from _leaves(points, half, rng)


def _pairs_within(leaf: NDArray[np.intp], pairs: Mapping[int, list[int]]) -> NDArray[np.bool_]:
    places = {member: place for place, member in enumerate(leaf.tolist())}
    marked = np.zeros((len(leaf), len(leaf)), bool)
    for member in places.keys() & pairs.keys():
        others = [places[other] for other in pairs[member] if other in places]
        marked[places[member], others] = marked[others, places[member]] = True
    return marked


def _likeliest_pairs(
    signatures: NDArray[np.float32], classes: NDArray[np.intp], closed: NDArray[np.bool_]
) -> Iterator[tuple[int, int, bool, float]]:
    """With whether one is the other's mirror image, and their similarity."""
    if len(signatures) < 2:
        return
    even, odd = (part @ part.T for part in (signatures[:, ~_MIRRORED], signatures[:, _MIRRORED]))
    mirrored = (odd < 0) & (classes[:, np.newaxis] == classes)
    similarity = (even + odd - 2 * odd * mirrored) * ~closed
    partners = similarity.argmax(axis=1)
    best = similarity[np.arange(len(partners)), partners]
    for i in np.flatnonzero(best >= _LEAST_SIMILARITY):
        yield int(i), int(partners[i]), bool(mirrored[i, partners[i]]), float(best[i])


class _Judge:
    """Remembers its verdicts, between runs too."""

    def __init__(self, looks: Looks) -> None:
        self._looks, self._table = looks, Table("likeness-1", ["same"])
        self._new: dict[str, bool] = {}

    def __call__(self, first: str, second: str, mirrored: bool) -> bool:
        key = first[:24] + second[:24] + "m" * mirrored
        if key not in self._new:
            [row] = self._table.get([key], "same")
            if row:
                return bool(row[0])
            one, other = self._looks.miniature(first), self._looks.miniature(second)
            self._new[key] = same_picture(one, other[:, ::-1] if mirrored else other)
        return self._new[key]

    def remember(self) -> None:
        self._table.put(self._new.items())
        self._new = {}


class _Sets:
    """Union-find. SciPy has one, but a board's light install has no SciPy."""

    def __init__(self, count: int) -> None:
        self._parents = np.arange(count)

    def roots(self, members: NDArray[np.intp]) -> NDArray[np.intp]:
        roots = self._parents[members]
        while not np.array_equal(roots, above := self._parents[roots]):
            roots = above
        self._parents[members] = roots
        return roots

    def root(self, member: int) -> int:
        return int(self.roots(np.array([member]))[0])

    def join(self, first: int, second: int) -> None:
        low, high = sorted((self.root(first), self.root(second)))
        self._parents[high] = low
