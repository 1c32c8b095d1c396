"""Keep only the newest frame of a live source, and reopen a source that stalls."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace

from edgecnn.runtime.camera.frames import Frame
from edgecnn.runtime.errors import EdgeCnnError, MachineError

STALL_SECONDS = 5.0
_MAX_REOPENINGS = 2
# After this many frames a source counts as healthy again, and may stall anew.
_FRAMES_TO_RECOVER = 30


def newest_frames(
    name: str, start: Callable[[], Generator[Frame, None, None]], note: Callable[[str], None]
) -> Generator[Frame, None, None]:
    """Yield the newest frame of the source that `start` opens, and drop the frames in between.

    No frame is given twice, so a frozen camera can never pass for a still scene.
    """
    failures = 0
    while True:
        reader = _Reader(start)
        count = 0
        try:
            # Opening and setting the exposure take a while.
            while frame := reader.take(STALL_SECONDS * (1 if count else 2)):
                count += 1
                yield frame
        finally:
            reader.stop()
        if isinstance(reader.error, EdgeCnnError):
            raise reader.error
        failures = 1 if count >= _FRAMES_TO_RECOVER else failures + 1
        cause = f" ({reader.error})" if reader.error else ""
        if failures > _MAX_REOPENINGS:
            raise MachineError(
                f"{name} gives no frames{cause}, though it was reopened {_MAX_REOPENINGS} times. "
                "Check its cable or address, and that no other program is using it."
            )
        note(f"{name} {'stalled' if count else 'gives no frames'}{cause}. Reopening it.")
        time.sleep(STALL_SECONDS / 5)


class _Reader:
    """Reads as fast as the source gives, in a thread that can be abandoned if a read hangs."""

    def __init__(self, start: Callable[[], Generator[Frame, None, None]]) -> None:
        self.error: Exception | None = None
        self._newest: Frame | None = None
        self._ended = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._read, args=(start,), daemon=True)
        self._thread.start()

    def take(self, timeout: float) -> Frame | None:
        with self._changed:
            self._changed.wait_for(lambda: self._newest or self._ended, timeout)
            frame = self._newest
            self._newest = None
            return frame

    def stop(self) -> None:
        self._ended = True
        self._thread.join(STALL_SECONDS / 5)

    def _read(self, start: Callable[[], Generator[Frame, None, None]]) -> None:
        try:
            with closing(start()) as frames:
                for frame in frames:
                    if self._ended:
                        break
                    with self._changed:
                        self._newest = replace(frame, live=True)
                        self._changed.notify()
        except Exception as error:  # each camera library raises different kinds
            self.error = error
        with self._changed:
            self._ended = True
            self._changed.notify()
