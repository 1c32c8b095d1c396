"""Improve a head's guesses for a pool of photos from their neighbours, and choose which to use.

All of this works on (photos, features) arrays, and knows nothing of the model that made them.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from edgecnn.data.samples import Indices
from edgecnn.graph.graph import Array

_NEIGHBOURS = 8
_NEIGHBOURS_SHARE = 0.8  # of a photo's scores. The head has the rest
_ROUNDS = 15
# A photo is unfamiliar if it is further from the training photos than nearly all validation
# photos are, by this share of the way to a photo that has nothing in common with them.
_FAMILIAR_QUANTILE = 0.95
_FAMILIAR_MARGIN = 0.1
# A class may grow by this many times as much as the median class does.
_MOST_RELATIVE_GROWTH = 2
# Photos with this cosine similarity would teach much the same if both were labelled.
_REDUNDANT_SIMILARITY = 0.8


def is_familiar(pool: Array, train: Array, val: Array) -> NDArray[np.bool_]:
    """Say which photos of the pool resemble some training photo about as validation photos do."""
    neighbours = NearestNeighbors(n_neighbors=1, metric="cosine").fit(train)
    usual = np.quantile(neighbours.kneighbors(val)[0], _FAMILIAR_QUANTILE)
    distances = neighbours.kneighbors(pool)[0][:, 0]
    return np.asarray(distances <= usual + _FAMILIAR_MARGIN * (1 - usual))


def propagate_labels(pool: Array, guesses: Array, train: Array, targets: Indices) -> Array:
    """Blend each guess with those of similar photos (label propagation; Iscen et al. 2019).

    `guesses` and the result are the pool's (photos, classes) probabilities.
    """
    features = np.concatenate([train, pool])
    features -= features.mean(axis=0)
    count = min(_NEIGHBOURS, len(features) - 1)
    graph = NearestNeighbors(n_neighbors=count, metric="cosine").fit(features)
    weights = graph.kneighbors_graph(mode="distance")
    weights.data = (1 - weights.data).clip(1e-3) ** 3
    weights = (weights + weights.T)[len(train) :]
    weights = sparse.diags_array(1 / np.ravel(weights.sum(axis=1))) @ weights
    labels = np.eye(guesses.shape[1], dtype=np.float32)[targets]
    scores = guesses
    for _ in range(_ROUNDS):
        from_neighbours = weights @ np.concatenate([labels, scores])
        scores = _NEIGHBOURS_SHARE * from_neighbours + (1 - _NEIGHBOURS_SHARE) * guesses
    return np.asarray(scores, np.float32)


def without_surplus(scores: Array, targets: Indices) -> Indices:
    """Return the rows to keep, so that a pool of mostly one class cannot swamp the others.

    `targets` are the training photos' classes.
    """
    class_count = scores.shape[1]
    guesses = scores.argmax(axis=1)
    labelled = np.bincount(targets, minlength=class_count)
    # The lower median, so that one of two classes cannot set its own limit.
    growth = np.quantile(
        np.bincount(guesses, minlength=class_count) / labelled, 0.5, method="lower"
    )
    limits = np.ceil(max(1, _MOST_RELATIVE_GROWTH * growth) * labelled).astype(int)
    order = np.random.default_rng(0).permutation(len(scores))
    kept = [order[guesses[order] == target][:limit] for target, limit in enumerate(limits)]
    return np.sort(np.concatenate(kept))


def most_worth_labelling(features: Array, scores: Array, count: int) -> list[int]:
    """Return the rows with the narrowest margin between two classes, without look-alikes."""
    second, first = np.sort(scores, axis=1)[:, -2:].T
    centred = features - features.mean(axis=0)
    directions = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-12)
    chosen: list[int] = []
    for row in np.argsort(first - second, kind="stable").tolist():
        if len(chosen) == count:
            break
        if (directions[chosen] @ directions[row] < _REDUNDANT_SIMILARITY).all():
            chosen.append(row)
    return chosen
