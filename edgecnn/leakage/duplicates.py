"""Extend a set of excluded photos to their near-duplicates, or to the rest of their groups."""

from collections.abc import Collection, Iterable, Set


def with_duplicates(hashes: Set[str], duplicate_sets: Iterable[Collection[str]]) -> set[str]:
    """Return the hashes, and every member of each set that contains one of them.

    The sets are of near-duplicates, or of photos in one group. Only direct links count: a photo
    that one set adds does not bring in another set.
    """
    linked = (members for members in duplicate_sets if not hashes.isdisjoint(members))
    return set(hashes).union(*linked)
