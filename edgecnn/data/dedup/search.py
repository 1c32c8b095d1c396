"""Find the sets of near-duplicates among photos, without comparing all pairs."""

import hashlib
import json
from collections.abc import Iterable, Mapping

from edgecnn.data.database import CacheTable
from edgecnn.data.dedup.fingerprints import Fingerprint, Fingerprints
from edgecnn.data.dedup.keypoint_search import join_by_keypoints
from edgecnn.data.dedup.roboflow import join_versions
from edgecnn.data.dedup.signature_search import join_by_signatures
from edgecnn.data.dedup.verify import Verifier
from edgecnn.data.disjoint_sets import DisjointSets
from edgecnn.data.photos import Photo
from edgecnn.threads import one_blas_thread


def near_duplicate_sets(
    photos: Iterable[Photo], store: Fingerprints, fingerprints: Mapping[str, Fingerprint]
) -> list[list[str]]:
    """Return the sets of two or more hashes that show one picture. Matches are transitive.

    Each photo must be in `store` already, and in `fingerprints`.
    """
    by_hash = {photo.sha256: photo for photo in photos}
    distinct = [by_hash[sha256] for sha256 in sorted(by_hash)]
    sets = DisjointSets(len(distinct))
    for members in _sets_by_pixels(distinct, store, fingerprints):
        sets.join(*members)
    join_versions(distinct, sets)
    return [[distinct[index].sha256 for index in members] for members in _without_singletons(sets)]


def _sets_by_pixels(
    photos: list[Photo], store: Fingerprints, fingerprints: Mapping[str, Fingerprint]
) -> list[list[int]]:
    """Run both searches, with a cache, since `audit`, `train` and every sweep trial ask."""
    results = CacheTable("near-duplicates-1", ["sets"])
    inputs = repr([(photo.sha256, photo.label, photo.boxes, photo.split) for photo in photos])
    key = hashlib.sha256(inputs.encode()).hexdigest()
    [row] = results.get([key], "sets")
    if row:
        return list(json.loads(row[0]))
    sets = DisjointSets(len(photos))
    verifier = Verifier(store, fingerprints)
    with one_blas_thread():
        join_by_signatures(photos, fingerprints, verifier, sets)
        join_by_keypoints(photos, store.keypoints([p.sha256 for p in photos]), verifier, sets)
    results.put([(key, json.dumps(_without_singletons(sets)))])
    return _without_singletons(sets)


def _without_singletons(sets: DisjointSets) -> list[list[int]]:
    return [members for members in sets.sets() if len(members) > 1]
