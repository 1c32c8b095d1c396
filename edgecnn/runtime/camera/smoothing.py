"""Steady a flickering answer by a vote among the latest frames."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable

from edgecnn.runtime.errors import InputError

DEFAULT_SMOOTH = 0.2  # seconds, which is five frames of a common video

_MAX_SMOOTH = 60
# However long the window is, the scene is unknown after a pause of this many seconds.
_LONGEST_GAP = 5
_ROUNDING = 1e-6


def smoothing_seconds(value: float | str) -> float:
    """Return the value of --smooth as a number, or raise `InputError`."""
    try:
        if 0 <= float(value) <= _MAX_SMOOTH:
            return float(value)
    except ValueError:
        pass
    raise InputError(
        f"--smooth takes 0 to {_MAX_SMOOTH} seconds, not {value!r}. "
        f"The default is {DEFAULT_SMOOTH}, and 0 turns it off."
    )


class Smoother:
    """Holds an answer until another has filled more of the last `seconds` than it has.

    A frame counts for the time since the frame before it. So one odd frame among many changes
    nothing, and a frame that comes after more than half of the window always wins.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._votes: deque[tuple[Hashable, float]] = deque()  # the newest first
        self.answer: Hashable = None

    def changes_with(self, answer: Hashable, gap: float) -> bool:
        """Count a frame that came `gap` seconds after the last. Return whether `answer` changed."""
        if gap >= min(self._seconds, _LONGEST_GAP):
            self._votes = deque([(answer, self._seconds)])
            wins = True
        else:
            self._add_vote(answer, gap)
            wins = self._seconds_for(answer) > self._seconds_for(self.answer) + _ROUNDING
        if not wins or answer == self.answer:
            return False
        self.answer = answer
        return True

    def _add_vote(self, answer: Hashable, seconds: float) -> None:
        """Add a vote, and take as much time away from the oldest ones."""
        self._votes.appendleft((answer, seconds))
        excess = seconds
        while excess > 0:
            oldest, duration = self._votes.pop()
            if duration > excess:
                self._votes.append((oldest, duration - excess))
            excess -= duration

    def _seconds_for(self, answer: Hashable) -> float:
        return sum(seconds for voted, seconds in self._votes if voted == answer)
