"""Approximate nearest neighbours, in time that grows with the points and not with their pairs.

A random-projection tree puts similar points in one leaf, and only a leaf's members are compared.
Several trees make up for the pairs that any one of them separates.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Indices: TypeAlias = NDArray[np.intp]

_SAMPLE_SIZE = 32


class Symmetry(NamedTuple):
    """What mirroring or turning a picture does to a vector that describes it."""

    order: Indices
    signs: NDArray[np.int8]

    def __call__(self, points: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(points[..., self.order] * self.signs)


def canonical(
    points: NDArray[Any], symmetries: Sequence[Symmetry], rng: np.random.Generator
) -> tuple[NDArray[Any], Indices]:
    """Give each row the symmetry that takes it furthest in a random direction.

    A picture and its mirror image then become the same point. Also return the index of each point's
    symmetry.
    """
    length = points.shape[1]
    direction = rng.standard_normal((length,)).astype(np.float32)
    reach = [_projected(points, symmetry(np.eye(length)) @ direction) for symmetry in symmetries]
    choices = np.argmax(reach, axis=0)
    result = np.empty_like(points)
    for number, symmetry in enumerate(symmetries):
        result[choices == number] = symmetry(points[choices == number])
    return result, choices


def tree_leaves(
    points: NDArray[Any], leaf_size: int, rng: np.random.Generator
) -> Iterator[Indices]:
    """Grow one random-projection tree over (points, length), and yield each leaf's rows."""
    waiting = [np.arange(len(points))]
    while waiting:
        members = waiting.pop()
        if len(members) <= leaf_size:
            yield members
            continue
        # A direction in which these points really differ, however alike they all are.
        sample = points[members[rng.integers(len(members), size=_SAMPLE_SIZE)]]
        direction = rng.standard_normal(_SAMPLE_SIZE) @ (sample - sample.mean(axis=0))
        middle = len(members) // 2
        order = np.argpartition(_projected(points.take(members, axis=0), direction), middle)
        waiting += members[order[:middle]], members[order[middle:]]


def _projected(points: NDArray[Any], direction: NDArray[Any]) -> NDArray[np.float32]:
    # Unlike `@`, this makes no float copy of int8 points.
    return np.asarray(np.einsum("ij,j->i", points, direction.astype(np.float32)))
