"""Deliver one event to a command, a webhook or an MQTT broker."""

from __future__ import annotations

import base64
import http.client
import json
import os
import queue
import signal
import subprocess
import tempfile
import urllib.error
import urllib.request
from contextlib import suppress
from typing import Any, Dict, Protocol

from edgecnn.runtime.actions.addresses import Address, topic_of

Event = Dict[str, Any]  # an event's line of the log, with its "host" and its "trigger"

NETWORK_SECONDS = 5
COMMAND_SECONDS = 60

# They may hold passwords, which a command has no need of.
_PRIVATE_VARIABLES = ("EDGECNN_SOURCE", "EDGECNN_WEBHOOK", "EDGECNN_MQTT")
_OUTPUT_BYTES = 2000
_BUSY_STATUSES = (408, 429, 502, 503, 504)


class RefusedError(Exception):
    """The receiver got the event and failed on it, so there is no use in sending it again."""


class Receiver(Protocol):
    """Where events go."""

    name: str  # for messages, so it has no secret in it

    def send(self, event: Event) -> str | None:
        """Deliver an event, and return any output to show. Raise `OSError` to be tried again."""

    def close(self) -> None:
        """Let go of any process or connection. Another thread may still be in `send`."""


class Command:
    """Runs the user's shell command. The event is in its environment, and never in its text."""

    name = "--exec"

    def __init__(self, command: str, folder: str) -> None:
        self._command = command
        self._folder = folder
        self._process: subprocess.Popen[bytes] | None = None

    def send(self, event: Event) -> str | None:
        inherited = {key: x for key, x in os.environ.items() if key not in _PRIVATE_VARIABLES}
        try:
            # A file, since a pipe would wait for whatever the command left in the background.
            with tempfile.TemporaryFile() as output:
                self._process = subprocess.Popen(
                    self._command,
                    shell=True,
                    cwd=self._folder,
                    env={**inherited, **_variables(event)},
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
                self._process.communicate(_as_json(event) + b"\n", COMMAND_SECONDS)
                output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
                text = output.read(_OUTPUT_BYTES).decode(errors="replace").strip()
        except subprocess.TimeoutExpired:
            self.close()
            raise RefusedError(f"it was stopped after {COMMAND_SECONDS} s") from None
        except OSError as error:
            raise RefusedError(f"it did not start: {error.strerror}") from None
        if status := self._process.returncode:
            last_line = text.rpartition("\n")[2]
            raise RefusedError(f"it exited with status {status}{last_line and f': {last_line}'}")
        return text

    def close(self) -> None:
        process = self._process
        if process and process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


class Webhook:
    """POSTs each event as JSON."""

    def __init__(self, address: Address) -> None:
        self.name = f"--webhook {address.origin}"
        self._url = address.origin + address.path
        self._headers = {"Content-Type": "application/json", "User-Agent": "edgecnn"}
        if address.user is not None:
            credentials = f"{address.user}:{address.password or ''}".encode()
            self._headers["Authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
        self._opener = urllib.request.build_opener(_NoRedirects)

    def send(self, event: Event) -> None:
        request = urllib.request.Request(self._url, _as_json(event), self._headers)
        try:
            self._opener.open(request, timeout=NETWORK_SECONDS).close()
        except urllib.error.HTTPError as error:
            error.close()
            kind = ConnectionError if error.code in _BUSY_STATUSES else RefusedError
            raise kind(f"it answered with status {error.code}") from None
        except urllib.error.URLError as error:
            raise ConnectionError(str(error.reason)) from None
        except http.client.HTTPException:
            raise ConnectionError("its answer was not HTTP") from None

    def close(self) -> None:
        """Each request has its own connection."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would lose the event's body, and could take the password to another host."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Mqtt:
    """Publishes each event as JSON, and waits until the broker has acknowledged it (QoS 1)."""

    def __init__(self, address: Address) -> None:
        self.name = f"--mqtt {address.origin}"
        self._address = address
        self._client: Any = None

    def send(self, event: Event) -> None:
        try:
            client = self._client if self._client and self._client.is_connected() else self._open()
            message = client.publish(topic_of(self._address), _as_json(event), qos=1)
            message.wait_for_publish(NETWORK_SECONDS)
            if not message.is_published():
                raise TimeoutError("it did not acknowledge the message")
        except (OSError, RuntimeError) as error:  # paho raises the second for a lost connection
            self.close()  # or paho would send the message again as well
            raise ConnectionError(str(error)) from None

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.disconnect()

    def _open(self) -> Any:
        from paho.mqtt.client import Client
        from paho.mqtt.enums import CallbackAPIVersion

        self.close()
        address = self._address
        replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        client = self._client = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        client.on_connect = lambda _client, _data, _flags, reply, _properties: replies.put(reply)
        client.connect_timeout = NETWORK_SECONDS
        if address.user:
            client.username_pw_set(address.user, address.password)
        if address.scheme == "mqtts":
            client.tls_set()
        client.connect(address.host, address.port)
        client.loop_start()
        try:
            reply = replies.get(timeout=NETWORK_SECONDS)
        except queue.Empty:
            raise TimeoutError("it did not answer") from None
        if reply.is_failure:
            raise ConnectionError(f"it refused the connection: {reply}")
        return client


def _as_json(event: Event) -> bytes:
    return json.dumps(event).encode()


def _variables(event: Event) -> dict[str, str]:
    values = {
        "LABEL": event["trigger"],
        "PREVIOUS": event["event"]["from"] or "",
        "SCORE": f"{event['score']:.4f}",
        "FRAME": event["frame"],
        "TIME": event["time"],
        "FILE": event.get("file", ""),
    }
    return {f"EDGECNN_{name}": str(value).replace("\0", "") for name, value in values.items()}
