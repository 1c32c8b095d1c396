"""Union-find. SciPy has one, but a board's light install has no SciPy."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray


class DisjointSets:
    """Union-find over the numbers below `count`, each of which starts in a set by itself."""

    def __init__(self, count: int) -> None:
        self._parents = np.arange(count)
        self._sizes = np.ones(count, np.intp)

    def roots(self, members: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return, for each member, the number that stands for its set."""
        roots = self._parents[members]
        while not np.array_equal(roots, above := self._parents[roots]):
            roots = above
        return roots

    def sizes(self, members: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the size of each member's set."""
        return self._sizes[self.roots(members)]

    def root(self, member: int) -> int:
        """Return the number that stands for a member's set."""
        while (parent := int(self._parents[member])) != member:
            member = parent
        return member

    def size(self, member: int) -> int:
        """Return the size of a member's set."""
        return int(self._sizes[self.root(member)])

    def joined(self, first: int, second: int) -> bool:
        """Whether two numbers are in one set."""
        return self.root(first) == self.root(second)

    def join(self, *members: int) -> None:
        """Merge the sets of all these members."""
        # The largest set keeps its root, which keeps every path to a root short.
        *others, largest = sorted({*map(self.root, members)}, key=self.size)
        self._parents[others] = largest
        self._sizes[largest] += self._sizes[others].sum()

    def sets(self) -> list[list[int]]:
        """List every set, those of one member included."""
        members = defaultdict(list)
        for member, root in enumerate(self.roots(np.arange(len(self._parents))).tolist()):
            members[root].append(member)
        return list(members.values())
