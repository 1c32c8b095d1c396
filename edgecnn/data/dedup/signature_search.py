"""Find near-duplicates that were saved again, resized, mirrored or given quarter turns.

These leave the whole picture as it was, so one DCT signature for each photo, a kind of perceptual
hash, finds them.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.dedup.alignment import Affine, compose, inverse
from edgecnn.data.dedup.fingerprints import CENTRE, FREQUENCIES, Fingerprint
from edgecnn.data.dedup.neighbours import Indices, Symmetry, canonical, tree_leaves
from edgecnn.data.dedup.verify import Verifier
from edgecnn.data.disjoint_sets import DisjointSets
from edgecnn.data.photos import Photo
from edgecnn.progress import working

_TREES = 8
_LEAF_SIZE = 400
_MIN_SIMILARITY = 0.85  # a cosine
_MIN_FOR_A_VIEW = 0.93  # turns and crops are many more chances of a false pair
_ALWAYS_TRIED = 0.98


def _turns() -> Iterator[tuple[Symmetry, Affine]]:
    """The eight mirrorings and quarter turns: what each does to a signature, and to a picture."""
    rows, columns = np.indices((FREQUENCIES, FREQUENCIES))
    for transposed, across, down in itertools.product((False, True), (1, -1), (1, -1)):
        order = columns * FREQUENCIES + rows if transposed else rows * FREQUENCIES + columns
        signs = across**columns * down**rows  # a mirror changes the sign of odd frequencies
        matrix = np.diag([across, down]) @ np.eye(2)[:: -1 if transposed else 1]
        affine = np.column_stack([matrix, 0.5 - matrix @ [0.5, 0.5]])
        yield Symmetry(order.ravel(), signs.ravel().astype(np.int8)), affine


_SYMMETRIES, _TURNS = zip(*_turns(), strict=True)
_CENTRAL_CROP = np.column_stack([np.eye(2), np.full(2, (CENTRE - 1) / 2)]) / CENTRE


def join_by_signatures(
    photos: Sequence[Photo],
    fingerprints: Mapping[str, Fingerprint],
    verifier: Verifier,
    sets: DisjointSets,
) -> None:
    """Join in `sets` the indices of photos with similar signatures that `verifier` accepts."""
    contents = [fingerprints[photo.sha256].signatures for photo in photos]
    signatures = np.frombuffer(b"".join(contents), np.float32).reshape(-1, FREQUENCIES**2)
    counts = [len(content) // signatures[0].nbytes for content in contents]
    owners = np.repeat(np.arange(len(photos)), counts)
    is_crop = np.diff(owners, prepend=-1) == 0
    rng = np.random.default_rng(0)
    refused: dict[int, set[int]] = defaultdict(set)
    # The two greatest similarities at which each photo was refused. Less is then seldom a copy.
    bars = np.zeros((len(photos), 2))

    with working("Looking for near-duplicates", _TREES * len(signatures)) as advance:
        for _ in range(_TREES):
            points, turns = canonical(signatures, _SYMMETRIES, rng)
            for leaf in tree_leaves(points, _LEAF_SIZE, rng):
                # Each photo tries only its likeliest untried partner in another set, so that the
                # work stays in proportion to the photos even when they all look alike.
                roots = sets.roots(owners[leaf]).astype(np.int32)
                similarity = points[leaf] @ points[leaf].T
                similarity[roots[:, np.newaxis] == roots] = 0
                similarity[:, is_crop[leaf]] = 0  # a crop looks for a whole picture
                _close_refused_pairs(similarity, leaf, refused)
                for one, other, cosine in _likeliest_pairs(similarity, leaf):
                    first = int(owners[one])
                    second = int(owners[other])
                    is_view = is_crop[one] or turns[one] != turns[other]
                    least = _MIN_FOR_A_VIEW if is_view else _MIN_SIMILARITY
                    if cosine < max(least, min(_ALWAYS_TRIED, bars[first, 0])):
                        continue
                    if other in refused.get(one, ()) or sets.joined(first, second):
                        continue
                    crop = _CENTRAL_CROP if is_crop[one] else np.eye(2, 3)
                    view = compose(crop, _TURNS[turns[one]], inverse(_TURNS[turns[other]]))
                    size = sets.size(first) + sets.size(second)
                    if verifier.same_pixels(photos[first], photos[second], view, set_size=size):
                        sets.join(first, second)
                        continue
                    refused[one].add(other)
                    refused[other].add(one)
                    for bar in bars[first], bars[second]:
                        bar[0] = max(bar[0], cosine)
                        bar.sort()
                advance(len(leaf))


def _close_refused_pairs(
    similarity: NDArray[np.float32], leaf: Indices, refused: Mapping[int, set[int]]
) -> None:
    places = {member: place for place, member in enumerate(leaf.tolist())}
    for member in places.keys() & refused.keys():
        for other in refused[member] & places.keys():
            similarity[places[member], places[other]] = 0


def _likeliest_pairs(
    similarity: NDArray[np.float32], leaf: Indices
) -> Iterator[tuple[int, int, float]]:
    """Yield each member of the leaf that has a likely partner, the partner, and their cosine."""
    partners = similarity.argmax(axis=1)
    best = similarity[np.arange(len(leaf)), partners]
    likely = best >= _MIN_SIMILARITY
    return zip(
        leaf[likely].tolist(), leaf[partners[likely]].tolist(), best[likely].tolist(), strict=True
    )
