"""Choose the events that --on asks for, and hand them to each receiver."""

from __future__ import annotations

import socket
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from edgecnn.runtime.actions.addresses import mqtt_address, webhook_address
from edgecnn.runtime.actions.delivery import Delivery, DeliveryCounts
from edgecnn.runtime.actions.receivers import Command, Mqtt, Receiver, Webhook
from edgecnn.runtime.camera.inference import FrameResult
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.live.answers import UNSURE, labels_in, new_labels_in
from edgecnn.runtime.text import did_you_mean, listed

_MAX_NOTES = 1000


@dataclass(frozen=True)
class Actions:
    """What should happen at an event. The fields are named as the options are."""

    exec: str | None = field(default=None, repr=False)
    webhook: str | None = field(default=None, repr=False)
    mqtt: str | None = field(default=None, repr=False)
    on: Sequence[str] = ()  # with none, every event counts

    def __post_init__(self) -> None:
        if self.webhook is not None:
            webhook_address(self.webhook)
        if self.mqtt is not None:
            mqtt_address(self.mqtt)
        if self.exec is not None and not self.exec.strip():
            raise InputError("--exec is empty. Give a command.")

    @property
    def has_receivers(self) -> bool:
        return bool(self.exec or self.webhook or self.mqtt)

    def check_labels(self, labels: Sequence[str]) -> None:
        """Refuse an --on that this model could never set off."""
        known = [*labels, UNSURE]
        for label in self.on:
            if label not in known:
                raise InputError(
                    f"--on {label!r} is not one of the model's answers."
                    f"{did_you_mean(label, known)} They are {listed(known, 12)}."
                )


class Dispatcher:
    """Carries out the actions. Commands run in `folder`."""

    def __init__(self, actions: Actions, folder: str) -> None:
        receivers: list[Receiver] = []
        if actions.exec:
            receivers.append(Command(actions.exec, folder))
        if actions.webhook:
            receivers.append(Webhook(webhook_address(actions.webhook)))
        if actions.mqtt:
            receivers.append(Mqtt(mqtt_address(actions.mqtt)))
        self._on = actions.on
        self._in_view: list[str] = []
        self._notes: deque[str] = deque(maxlen=_MAX_NOTES)
        self._deliveries = [Delivery(receiver, self._notes.append) for receiver in receivers]

    def handle(self, frame: FrameResult) -> None:
        """Queue a frame for each receiver, if it is an event that they should have."""
        if "event" not in frame or not self._deliveries:
            return
        # A class that stays in view must not set them off again when another comes or goes.
        wanted = [label for label in new_labels_in(frame, self._in_view) if label in self._on]
        self._in_view = labels_in(frame)
        triggers = wanted if self._on else self._in_view
        if triggers:
            event = {**frame, "trigger": triggers[0], "host": socket.gethostname()}
            for delivery in self._deliveries:
                delivery.add(event)

    def take_notes(self) -> Iterator[str]:
        """Yield the commands' output, and what has gone wrong, since the last call."""
        while self._notes:
            yield self._notes.popleft()

    def close(self, seconds: float) -> list[DeliveryCounts]:
        """Wait at most this long for the events that are still queued."""
        deadline = time.monotonic() + seconds
        for delivery in self._deliveries:
            delivery.close(max(0, deadline - time.monotonic()))
        return [delivery.counts for delivery in self._deliveries]
