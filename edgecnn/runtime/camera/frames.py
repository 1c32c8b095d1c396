"""A picture from any source, and when it was taken."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from pathlib import Path

from edgecnn.runtime.preprocessing import Pixels


@dataclass(frozen=True)
class Frame:
    image: Pixels | Path
    name: str | None = None  # of its file, if it is a separate photo
    video_time: float | None = None  # seconds into its video or stream
    live: bool = False
    captured: float = field(default_factory=time.perf_counter)

    def seconds_since(self, earlier: Frame | None) -> float:
        """Return how far apart two frames were taken, which is infinite for unrelated ones."""
        if earlier is None or self.name:
            return math.inf
        # A file is decoded at any speed, so the wall clock counts only for a live source.
        waited = self.captured - earlier.captured if self.live else 0.0
        if self.video_time is None or earlier.video_time is None:
            return waited if self.live else math.inf
        # A stream can deliver a backlog at once, or can make up its times. Both clocks count.
        played = self.video_time - earlier.video_time
        return max(waited, played) if played >= 0 else math.inf
