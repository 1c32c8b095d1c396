"""Deliver events to one receiver in the background, so that it can never hold up the frames."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from edgecnn.runtime.actions.receivers import Event, Receiver, RefusedError

MAX_WAITING = 1000
RETRY_SECONDS = (0.25, 10)  # the first pause, which doubles up to the second


@dataclass
class DeliveryCounts:
    """What has become of the events for one receiver."""

    receiver: str
    sent: int = 0
    failed: int = 0  # the receiver refused them, or the command failed
    dropped: int = 0  # never delivered: too many were waiting, or the camera stopped

    def __str__(self) -> str:
        return (
            f"{self.receiver}: {self.sent:,} sent, {self.failed:,} failed, "
            f"{self.dropped:,} dropped."
        )


class Delivery:
    """A bounded queue of events, and the thread that sends them in order.

    When the queue is full the oldest event goes, since the newest says what is there now.
    """

    def __init__(self, receiver: Receiver, note: Callable[[str], None]) -> None:
        self.counts = DeliveryCounts(receiver.name)
        self._receiver = receiver
        self._note = note
        self._waiting: deque[Event] = deque(maxlen=MAX_WAITING)
        self._unsettled = 0  # those that are waiting, and the one that is being sent
        self._retries = 0
        self._problem = ""
        self._closing = threading.Event()  # cuts short a pause between attempts
        self._closed = False
        self._changed = threading.Condition()
        threading.Thread(target=self._send_all, daemon=True).start()

    def add(self, event: Event) -> None:
        """Queue an event, and return at once."""
        with self._changed:
            if len(self._waiting) == self._waiting.maxlen:
                self.counts.dropped += 1
                if self.counts.dropped % MAX_WAITING == 1:
                    self._note(f"{self.counts} It cannot keep up.")
            else:
                self._unsettled += 1
            self._waiting.append(event)
            self._changed.notify_all()

    def close(self, seconds: float) -> None:
        """Give the waiting events this long, unless the receiver is down, and drop the rest."""
        with self._changed:
            retries = self._retries
            self._closing.set()
            self._changed.wait_for(lambda: not self._unsettled or self._retries > retries, seconds)
            self._closed = True
            self.counts.dropped += self._unsettled
            self._changed.notify_all()
        self._receiver.close()

    def _send_all(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if self._closed:
                    return
                event = self._waiting.popleft()
            self._deliver(event)

    def _deliver(self, event: Event) -> None:
        pause, longest_pause = RETRY_SECONDS
        while not self._closed:
            try:
                output = self._receiver.send(event)
            except OSError as error:
                with self._changed:
                    self._report(f"cannot be reached ({error}), and will be tried again")
                    self._retries += 1
                    self._changed.notify_all()
                self._closing.wait(pause)
                pause = min(2 * pause, longest_pause)
            except RefusedError as error:
                return self._settle(f"failed: {error}")
            except Exception as error:  # the events after this one must still be sent
                return self._settle(f"failed with {type(error).__name__}")
            else:
                if output:
                    self._note(output)
                return self._settle("")
        return None

    def _settle(self, problem: str) -> None:
        with self._changed:
            if self._closed:  # it has been counted as dropped
                return
            self.counts.failed += bool(problem)
            self.counts.sent += not problem
            self._unsettled -= 1
            self._report(problem)
            self._changed.notify_all()

    def _report(self, problem: str) -> None:
        """Mention a problem when it begins and when it ends, and not at every event."""
        if problem != self._problem:
            name = self._receiver.name
            self._note(f"{name} {problem}." if problem else f"{self.counts} It works again.")
        self._problem = problem
