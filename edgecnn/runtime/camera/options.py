"""The options that `camera` and the deployed service share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from edgecnn.runtime.actions.dispatch import Actions
from edgecnn.runtime.camera.smoothing import DEFAULT_SMOOTH
from edgecnn.runtime.camera.sources import AUTO
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.live.web import Web

SAVE_LIMIT = 200 * 10**6


@dataclass(frozen=True)
class CameraOptions:
    """What to watch, and what to do with the answers. As JSON, it is the board's service.json."""

    source: str = field(default=AUTO, repr=False)
    smooth: float = DEFAULT_SMOOTH
    min_score: float | None = None
    actions: Actions = field(default_factory=Actions)
    web: Web | None = None
    log: str | None = None
    save_unsure: str | None = None
    save_limit: int = SAVE_LIMIT

    def __post_init__(self) -> None:
        if self.actions.on and not (self.actions.has_receivers or self.web):
            raise InputError("--on chooses events for --exec, --webhook, --mqtt or --web. Add one.")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> CameraOptions:
        """Undo `dataclasses.asdict`. Options from a later release are ignored, after a rollback."""
        known = {name: value for name, value in fields.items() if name in cls.__dataclass_fields__}
        known["actions"] = Actions(**fields.get("actions", {}))
        known["web"] = Web(**fields["web"]) if fields.get("web") else None
        return cls(**known)
