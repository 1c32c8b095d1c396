"""The URLs of webhooks and MQTT brokers. No message quotes one, since it may hold a secret."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from edgecnn.runtime.errors import InputError

DEFAULT_TOPIC = "edgecnn/events"

_PORTS = {"http": 80, "https": 443, "mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Address:
    """A URL in its parts."""

    scheme: str
    host: str
    port: int
    origin: str  # the scheme, host and port as they were typed, which are safe to show
    # A webhook's path is often its only secret.
    path: str = field(repr=False)
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)


def webhook_address(url: str) -> Address:
    """Read the value of --webhook, or raise `InputError`."""
    return _parse(url, "--webhook", ("http", "https"), "https://example.com/events")


def mqtt_address(url: str) -> Address:
    """Read the value of --mqtt, or raise `InputError`."""
    address = _parse(url, "--mqtt", ("mqtt", "mqtts"), "mqtt://broker.local/line/1")
    if "#" in url or re.search(r"[+#\0]", topic_of(address)):
        raise InputError("The topic of --mqtt cannot have the wildcards + and #. Name one topic.")
    return address


def topic_of(address: Address) -> str:
    return unquote(address.path[1:]) or DEFAULT_TOPIC


def _parse(url: str, option: str, schemes: tuple[str, str], example: str) -> Address:
    error = InputError(
        f"{option} takes a URL such as {example}, with USER:PASSWORD@ before the host if it needs "
        "them. In a password, write / as %2F, ? as %3F and # as %23."
    )
    try:
        parts = urlsplit(url.strip())
        port = parts.port
        host = (parts.hostname or "").encode("idna").decode()
    except ValueError:
        raise error from None
    # In "me:123/4@host", part of a password would be taken for a port, and shown.
    is_ambiguous = "@" in url and "@" not in parts.netloc and ":" in parts.netloc
    if parts.scheme not in schemes or not re.fullmatch(r"[\w.:%-]+", host) or is_ambiguous:
        raise error
    path = f"{parts.path}?{parts.query}" if parts.query else parts.path
    return Address(
        scheme=parts.scheme,
        host=host,
        port=port or _PORTS[parts.scheme],
        origin=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}",
        path=quote(path, safe="%/?&=@:+,;$!*'()"),
        user=parts.username and unquote(parts.username),
        password=parts.password and unquote(parts.password),
    )
